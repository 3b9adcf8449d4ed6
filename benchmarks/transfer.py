"""Times `gpumodel train PHOTOS` beside the same job in PyTorch and timm, and scores both on other photos.

    python benchmarks/transfer.py photos other-photos --seed 1 --peer-python PYTHON

Both folders have a folder for each class. The peer gets our split and our recipe. A time is from launch to the finished
net, and a score is the balanced accuracy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import gpumodel
from gpumodel.checkpoint import checkpoint_files, load_checkpoint
from gpumodel.experiments.transfer import DEFAULT_MODEL
from providers.folder import batch_path, read_batch_file
from providers.paths import find_files

PEER = Path(__file__).with_name("transfer_peer.py")
PROBED_MODEL = "resnet18.a1_in1k"


def balanced_accuracy(files: list[Path], guesses: list[str]) -> float:
    truths = np.array([file.parent.name for file in files])
    return float(np.mean([(np.array(guesses)[truths == name] == name).mean() for name in set(truths)]))


def score(checkpoint: Path, files: list[Path]) -> float:
    predictions = gpumodel.load(checkpoint).predict_files(files)
    return balanced_accuracy(files, [name for _, prediction in predictions for name in prediction.class_names])


def job_of(run: Path) -> dict[str, Any]:
    """The split and the recipe that the run chose."""
    options, model = load_checkpoint(run).op, gpumodel.load(checkpoint_files(run)[0])
    job = {
        "model": DEFAULT_MODEL.removeprefix("timm/"),
        "classes": model.class_names,
        "side": model.input_shape[0],
        "epochs": options.get_value("num_epochs"),
        "minibatch": options.get_value("minibatch_size"),
        "least_area": options.get_value("augment_resized_crop"),
        "seed": options.get_value("seed"),
        "rate": next(iter(model.net.trainable.values())).weight_rates[0].base,
        "is_balanced": "classWeights=balanced" in (run / "params.cfg").read_text(),
    }
    for part in "train", "valid", "test":
        batches = (batch_path(run / "data", number) for number in options.get_value(f"{part}_batch_range"))
        job[part] = [path for batch in batches for path in read_batch_file(batch)["paths"]]
    return job


def run_peer(python: str, job: Path, files: list[Path], *options: str) -> tuple[float, float]:
    """Gives the seconds and the score."""
    started = time.time()
    done = subprocess.run([python, PEER, job, *options], stdout=subprocess.PIPE, check=True)
    result = json.loads(done.stdout)
    return result["finished"] - started, balanced_accuracy(files, result["classes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--peer-python", metavar="PYTHON", help="one with torch, timm and scikit-learn")
    parser.add_argument("--probe", action="store_true", help=f"also fit a head to the untouched {PROBED_MODEL}")
    args = parser.parse_args()
    other = find_files([args.other])
    with tempfile.TemporaryDirectory() as folder:
        run, job, started = Path(folder, "run"), Path(folder, "job.json"), time.time()
        command = [sys.executable, "-m", "gpumodel", "train", args.photos, f"--seed={args.seed}", f"--save-file={run}"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        seconds, best = time.time() - started, (run / "best").resolve()
        kept = "the fitted head" if best.name.startswith("0.") else "the fine-tuned net"
        print(f"gpumodel: {score(best, other):.1%} in {seconds:.0f} s, with {kept}", flush=True)
        if args.peer_python:
            job.write_text(json.dumps(job_of(run) | {"other": list(map(str, other))}))
            seconds, accuracy = run_peer(args.peer_python, job, other)
            print(f"PyTorch and timm: {accuracy:.1%} in {seconds:.0f} s", flush=True)
        if args.peer_python and args.probe:
            _, accuracy = run_peer(args.peer_python, job, other, "--probe", PROBED_MODEL)
            print(f"Logistic regression on the features of {PROBED_MODEL}: {accuracy:.1%}")


if __name__ == "__main__":
    main()
