"""Stages that train the built-in example: `demo`, `resume` or `once`, followed by options for the runs."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from gpumodel.checkpoint import load_checkpoint
from tests.helpers.backends import arrays_of

TEST_CASES = 1000
FINDINGS = "GPU self-check:", "Slower kernels"


def train(folder, device, *options):
    words = "-m", "gpumodel", "train", f"--save-file={folder}", f"--device={device}", "--seed=1", "--test-range=6"
    if status := subprocess.run([sys.executable, *words, *options]).returncode:
        sys.exit(f"Error: the run on {device} ended with status {status}")
    return folder


def last_test_error(run):
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [record["values"]["logprob[1]"] for record in records if record.get("kind") == "test"][-1]


def last_arrays(run):
    return arrays_of(load_checkpoint(run)["model_state"]["layers"])


def demo(work, options):
    """The GPU's test error is the CPU's, within three standard errors, and its self-check has found nothing."""
    gpu, cpu = (last_test_error(train(work / device, device, *options)) for device in ("cuda", "cpu"))
    noise = 3 * math.sqrt(cpu * (1 - cpu) / TEST_CASES)
    print(f"Result: test error {gpu:.1%} on the GPU and {cpu:.1%} on the CPU; {noise:.1%} apart is allowed")
    log = (work / "cuda/gpumodel.log").read_text()
    clean = "ops of a training step agree" in log and not any(sign in log for sign in FINDINGS)
    print("Result: the self-check", "passed, and found nothing" if clean else "did not pass cleanly")
    return clean and abs(gpu - cpu) <= noise


def resume(work, options):
    """A new process that goes on from a run's first checkpoint ends with the same bits."""
    train(work / "unbroken", "cuda", *options, "--epochs=2", "--test-freq=1", "--keep-last=1000")
    train(work / "resumed", "cuda", f"--load-file={work / 'unbroken/1.1'}")
    unbroken, resumed = (last_arrays(work / run) for run in ("unbroken", "resumed"))
    differing = [name for name in unbroken if unbroken[name].tobytes() != resumed[name].tobytes()]
    print(f"Result: {len(differing)} of {len(unbroken)} arrays differ after a resume", *differing)
    return unbroken and not differing


def once(work, options):
    """For compute-sanitizer to watch."""
    return train(work / "run", "cuda", *options).exists()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        sys.exit(not {"demo": demo, "resume": resume, "once": once}[sys.argv[1]](Path(work), sys.argv[2:]))
