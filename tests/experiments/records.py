"""Run folders with chosen metrics, and the command."""

from pathlib import Path

from gpumodel.commands import main
from gpumodel.runs import Launch, Measurement, Metadata
from gpumodel.runs.metadata import write_metadata
from gpumodel.runs.metrics import MetricsWriter


def make_run(folder, errors=(0.5, 0.25, 0.375), name="", options=None, keys=None, day=1):
    """Two batches an epoch. The test error is the validation error plus 1/16, and the cost rises."""
    path = Path("runs", folder)
    path.mkdir(parents=True)
    launch = Launch(f"2026-03-{day:02}T09:05:00+00:00", ["gpumodel", "train", name], "/", "the CPU", {})
    options = {"train-range": "3-4", "mini": 64, "epochs": 9, "save-file": folder} | (options or {})
    keys = {"a.epsW": "0.1", "b.epsW": "0.1", "c.epsW": "0.1", "a.wc": "0.0"} | (keys or {})
    write_metadata(path, Metadata(f"id-{path.name}", name, "ConvNet", "finished", "", 1, options, keys, None, [launch]))
    writer = MetricsWriter(path, 0)
    for epoch, error in enumerate(errors, start=1):
        writer.write(Measurement("train", 2 * epoch - 1, epoch, 3, epoch - 0.5, {"cost[0]": 1.0, "cost[1]": error}))
        place = 2 * epoch, epoch, 4, float(epoch)
        for kind, value in ("train", error / 2), ("test", error + 0.0625), ("valid", error):
            writer.write(Measurement(kind, *place, {"cost[0]": float(epoch), "cost[1]": value}))
        if error == min(errors[:epoch]):
            writer.write(Measurement("best", *place, {"valid/cost[1]": error}))
    return path


def runs(capsys, *words, status=0):
    capsys.readouterr()
    assert main(["runs", *words]) == status
    printed = capsys.readouterr()
    return printed.err if status else printed.out
