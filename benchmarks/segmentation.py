"""Trains on masks with the defaults, and then the same net with the same recipe in PyTorch.

    python benchmarks/segmentation.py images masks --seed 1 --peer-python PYTHON

The peer starts from our first weights, and gets the very patches that our provider cuts, outside its timing. Its last
weights go into our net, so that one program tiles and scores for both. With --speed they take turns at a few steps
instead, since a machine's speed may change from one minute to the next.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gpumodel
from gpumodel.checkpoint import load_checkpoint
from gpumodel.inference import TrainedNet
from gpumodel.inference.preprocessor import served_shape
from gpumodel.model import ConvNet
from gpumodel.net import arrange_state
from providers.pixels import PixelBatch

PEER = Path(__file__).with_name("segmentation_peer.py")
FORMS = "channels last", "channels first", "compiled"
ROUNDS, CASES_IN_A_TURN = 5, 64
# Otherwise the C library gives large tensors back to the system, and the peer pays for their pages in each step.
KEEPS_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


class Peer:
    def __init__(self, python: str, form: str, model: ConvNet) -> None:
        """It gets the model's weights and rates."""
        environment = os.environ | KEEPS_MEMORY
        self._process = subprocess.Popen([python, PEER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        arrays = {name: dict(model.layers[name]) for name in model.net.trainable}
        rates = {name: layer.weight_rates[0].base for name, layer in model.net.trainable.items()}
        channels = served_shape(model.net, 0).channels
        self.ask("build", form, arrays, rates, channels, len(model.class_names), model.settings.minibatch_size)

    def ask(self, *request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def run_at_its_start(run: Path, folder: Path) -> ConvNet:
    """The same run, not yet trained, in another folder."""
    stored, op = load_checkpoint(run).op, ConvNet.get_options_parser()
    given = {option.prefixed_letter: option.value for option in stored.options.values() if option.value_given}
    op.parse_values({flag.lstrip("-"): value for flag, value in given.items()} | {"save-file": folder})
    return ConvNet(op, None, observers=lambda model: [], owns_process=False)


def as_tensors(images: PixelBatch, masks: Any) -> tuple[Any, Any]:
    height, width, channels = images.mean.shape
    return images.to_matrix().T.reshape(-1, channels, height, width), masks.T.reshape(-1, height, width)


def train_peer(peer: Peer, model: ConvNet) -> float:
    """Gives the seconds of its steps."""
    batches, seconds = model.num_epochs * len(model.train_batch_range), 0.0
    for done in range(batches):
        _, _, matrices = model.train_data_provider.get_next_device_batch()
        order = np.random.default_rng(done).permutation(matrices[0].shape[1])
        seconds += peer.ask("train", *(part[order] for part in as_tensors(*matrices)), done / batches, 1 / batches)
    return seconds


def with_weights(model: gpumodel.Model, arrays: dict[str, Any]) -> gpumodel.Model:
    layers = {name: dict(layer) | arrays.get(name, {}) for name, layer in model.trained.layers.items()}
    state = model.checkpoint.model_state | {"layers": arrange_state(model.net, layers)}
    return gpumodel.Model(TrainedNet(replace(model.checkpoint, model_state=state), model.trained.data_path), {})


def report(title: str, model: gpumodel.Model, seconds: float) -> None:
    result = model.evaluate()
    each = ", ".join(f"{name} {scores['dice']:.2%}" for name, scores in result.by_name.items())
    print(f"{title}: {seconds:.0f} s; Dice {result.dice:.2%} ({each}); IoU {result.iou:.2%}", flush=True)


def take_turns(peers: dict[str, Peer], model: ConvNet) -> None:
    epoch, number, (images, masks) = model.train_data_provider.get_next_device_batch()
    matrices = [images.select(slice(CASES_IN_A_TURN)), masks[:, :CASES_IN_A_TURN]]
    batch, tensors = model.check_matrices(matrices, "A turn"), as_tensors(*matrices)

    def seconds_of_a_round() -> list[float]:
        started = time.perf_counter()
        model.start_batch((epoch, number, batch))
        model.finish_batch()
        return [time.perf_counter() - started, *(peer.ask("train", *tensors, 0.5, 0.0) for peer in peers.values())]

    seconds_of_a_round()  # warms up, and compiles
    ours, *others = np.transpose([seconds_of_a_round() for _ in range(ROUNDS)])
    print(f"gpumodel: {CASES_IN_A_TURN / np.median(ours):.1f} patches a second")
    for form, theirs in zip(peers, others, strict=True):
        least, lead, most = np.percentile(theirs / ours, [0, 50, 100])
        rate = CASES_IN_A_TURN / np.median(theirs)
        print(f"PyTorch, {form}: {rate:.1f}; the lead is {lead:.2f} ({least:.2f} to {most:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--peer-python", metavar="PYTHON", help="one with torch and timm")
    parser.add_argument("--speed", action="store_true", help="only time the steps, beside each form of the peer")
    args, words = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        run, started = Path(folder, "run"), time.time()
        words += [f"--seed={args.seed}", f"--save-file={run}", *["--epochs=1"] * args.speed]
        command = [sys.executable, "-m", "gpumodel", "train", args.images, "--masks", args.masks, *words]
        subprocess.run(command, stdout=sys.stderr, check=True)
        seconds = time.time() - started
        report("gpumodel, from launch to exit", trained := gpumodel.load(run), seconds)
        if not args.peer_python:
            return
        start = run_at_its_start(run, Path(folder, "again"))
        if args.speed:
            take_turns({form: Peer(args.peer_python, form, start) for form in FORMS}, start)
        else:
            seconds = train_peer(peer := Peer(args.peer_python, FORMS[0], start), start)
            report("PyTorch, its steps alone", with_weights(trained, peer.ask("weights")), seconds)


if __name__ == "__main__":
    main()
