"""A user's script: a small model that computes on a thread, as the native engine does, and faults on demand."""

import multiprocessing
import os
import random
import resource
import threading
import time
from pathlib import Path

import numpy as np

from gpumodel import IGPUModel
from gpumodel.options import StringOptionParser
from providers import DataProvider, DataProviderException

STEPS, MINI, DIMS = 4, 5, 3


def announce(text):
    """Tells a watching test where the run is, past the log's own buffering."""
    os.write(2, f"{text}\n".encode())


class NoisyProvider(DataProvider):
    """Draws from both global generators, in its constructor too, and reuses two buffers."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.bias = np.random.rand()
        self.buffers = [np.empty((DIMS + 1, STEPS * MINI)) for _ in range(2)]
        self.served = []

    @staticmethod
    def get_batch_meta(data_dir):
        return {}

    def get_next_batch(self):
        epoch, batchnum = self.curr_epoch, self.curr_batchnum
        self.advance_batch()
        if model := self.dp_params["convnet"]:
            model.reach(f"load {'test ' * self.test}{epoch}.{batchnum}")
        self.served.append((epoch, batchnum))
        self.buffers.reverse()
        data = self.buffers[0]
        data[:DIMS] = np.random.randn(DIMS, STEPS * MINI) + self.bias
        data[DIMS] = data[:DIMS].sum(axis=0) * self.dp_params.get("gain", 1) + random.random() + batchnum / 10
        return epoch, batchnum, data


class Tiny(IGPUModel):
    """`weights` is current only after `sync_with_host`."""

    def __init__(self, op, load_dic):
        super().__init__("Tiny", op, load_dic, dp_params={"convnet": self})

    @classmethod
    def get_options_parser(cls):
        op = super().get_options_parser()
        op.add_option("fault", "fault", StringOptionParser, "What goes wrong", default="", save=False)
        op.add_option("at", "at", StringOptionParser, "Where it goes wrong", default="", save=False)
        op.options["dp_type"].default = "noisy"
        op.options["data_path"].default = ""
        op.options["max_filesize_mb"].default = 0
        DataProvider.register_data_provider("noisy", "Random lines", NoisyProvider)
        return op

    def init_model_state(self):
        self.model_state.setdefault("weights", np.random.randn(DIMS))

    def init_model_lib(self):
        self.device_weights = self.weights.copy()
        self.interrupted = threading.Event()

    def reach(self, place):
        if place != self.at:
            return
        self.at = ""
        match self.fault:
            case "wait":
                announce("waiting")
                self.interrupted.wait(60)
            case "hang":
                announce("waiting")
                time.sleep(60)
            case "refuse":
                raise DataProviderException("a bad batch")
            case "crash":
                raise ZeroDivisionError("a bug")
            case "nan":
                self.device_weights[0] = np.nan
            case "full":
                self.cleanup()
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
            case "fork":
                loader = multiprocessing.get_context("fork").Process(target=self.load_for_ever)
                loader.start()
                loader.join()
                raise DataProviderException(f"the loader ended with {loader.exitcode}")

    def load_for_ever(self):
        announce(f"loader {os.getpid()}")
        time.sleep(60)

    def start_batch(self, batch_data, train=True):
        epoch, batchnum, data = batch_data
        name = f"{'' if train else 'test '}{epoch}.{batchnum}"
        self.reach(f"start {name}")
        self.interrupted.clear()
        self.worker = threading.Thread(target=self.compute, args=(name, data, train, self.skip_steps))
        self.worker.start()

    def compute(self, name, data, train, first):
        total = 0.0
        for step in range(first, STEPS):
            cases = data[:, step * MINI : (step + 1) * MINI]
            errors = self.device_weights @ cases[:DIMS] - cases[DIMS]
            total += round(float(errors @ errors) * 64, 0) / 64  # so that sums are exact in any order
            if train:
                self.device_weights -= 0.01 * cases[:DIMS] @ errors
            self.reach(f"step {name}.{step}")
            self.steps = step + 1
            if self.interrupted.is_set():
                break
        self.output = {"error": [total]}, (self.steps - first) * MINI

    def finish_batch(self):
        while self.worker.is_alive():
            self.worker.join(0.01)
        return self.output

    def interrupt_batch(self):
        self.interrupted.set()

    def get_interrupted_step(self):
        return self.steps if self.steps < STEPS else None

    def sync_with_host(self):
        self.weights = self.device_weights.copy()

    def find_non_finite_layer(self):
        return None if np.isfinite(self.weights).all() else "line"


SCRIPT = Path(__file__)

if __name__ == "__main__":
    Tiny(*IGPUModel.parse_options(Tiny.get_options_parser())).start()
