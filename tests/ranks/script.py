"""A user's script. Its batches cannot be repeated by another process, and $FAULT makes chosen ranks fail."""

import os
import signal

import numpy as np

from gpumodel import ConvNet, IGPUModel
from gpumodel.engine import Engine, EngineError

FAULTY_BATCH = 3


class Noisy(ConvNet):
    def parse_batch_data(self, batch_data, train=True):
        images = batch_data[2][0]
        images += np.random.normal(0, 20, images.shape).astype(np.float32)
        return batch_data


def plant_fault(kind):
    start_batch, started = Engine.start_batch, []

    def failing_start(engine, matrices, purpose, *arguments, **named):
        started.append(purpose.training)
        if sum(started) == FAULTY_BATCH:
            if kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise {"refuse": EngineError, "bug": ZeroDivisionError}[kind]("the planted fault")
        start_batch(engine, matrices, purpose, *arguments, **named)

    Engine.start_batch = failing_start


if __name__ == "__main__":
    kind, *ranks = os.environ.get("FAULT", "none").split()
    if os.environ.get("OMPI_COMM_WORLD_RANK") in ranks:
        plant_fault(kind)
    op, load_dic = IGPUModel.parse_options(Noisy.get_options_parser())
    Noisy(op, load_dic).start()
