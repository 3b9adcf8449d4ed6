"""Past a limit, convnet.py refuses within a cap on memory and time. Below it, a long run costs little."""

import gzip
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from gpumodel.net import limits
from gpumodel.observers.files import MetricsFile
from gpumodel.runs import read_run
from providers import load_pickle, save_pickle
from tests.helpers.batch_folders import encode
from tests.helpers.running import COST, HEAD, INPUTS, NEW_RUN, refusal, run, write_net
from tests.reliability.running import complete


def assert_refused(message, line=""):
    status, errors = complete(f"{NEW_RUN} {line}", AS=1 << 30, CPU=10)
    assert (status, errors.count("\n"), Path("run").exists()) == (1, 1, False)
    assert message in errors


def wide_net(outputs):
    return f"{INPUTS} [wide] type=fc inputs=data outputs={outputs} initW=0.01 {HEAD.format('wide')} {COST}"


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: "#" * (limits.FILE_CHARACTERS + 1), "limit of 4,000,000 characters"),
        (lambda: " ".join(f"[a{i}]" for i in range(20 * limits.SECTIONS)), "limit of 10,000 sections"),
        (lambda: wide_net(20_000_000), "the limit is 2,147,483,647 a matrix"),
        (lambda: wide_net(1_000_000), "may use 1,024 MiB. Make it smaller: layer 'wide' has 192,000,000 weights"),
    ],
    ids=["file", "layers", "matrix", "memory"],
)
def test_nets(layers, message):
    write_net(layers())
    assert_refused(message)


def test_a_minibatch_beyond_the_memory(monkeypatch, capsys):
    monkeypatch.setattr("gpumodel.model.net_checks.usable_memory", lambda: 50 << 20)
    write_net(wide_net(10_000))
    message = refusal(f"{NEW_RUN} --mini 20000", capsys)
    [size] = re.findall(r"may use 50 MiB. Use --mini (\d+), which fits", message)
    assert "may use 50 MiB" in refusal(f"{NEW_RUN} --mini {2 * int(size)}", capsys)
    run(f"{NEW_RUN} --mini {size}")


def test_decompressed_size():
    pickled_bytes = b"\x80\x04\x8e" + struct.pack("<Q", 5 << 30)
    Path("data/data_batch_1").write_bytes(gzip.compress(pickled_bytes) + gzip.compress(bytes(1 << 22)) * 1280)
    assert_refused("more than the limit of 4,294,967,296 bytes")


def test_image_pixels():
    small = encode(np.zeros((8, 8, 3), np.uint8))
    size_at = small.index(b"\xff\xc0") + 5
    huge = small[:size_at] + struct.pack(">HH", 60_000, 60_000) + small[size_at + 4 :]
    save_pickle("data/batches.meta", load_pickle("data/batches.meta") | {"num_vis": 192})
    for number in range(1, 5):
        save_pickle(f"data/data_batch_{number}", {"data": [huge], "labels": [[0]]})
    assert_refused("case 0: the image is above the limit of 80,000,000 pixels", "--data-provider image")


def test_a_history_of_100_000_batches_is_saved_resumed_and_read():
    model = run(NEW_RUN)
    model.train_outputs += model.train_outputs[:1] * 100_000
    metrics = Path("run/metrics.jsonl")
    lines = metrics.read_bytes().splitlines(keepends=True)
    metrics.write_bytes(b"".join(lines) + lines[1] * 100_000)
    writer = next(observer for observer in model.observers if isinstance(observer, MetricsFile))
    writer.state["bytes"] = metrics.stat().st_size
    model.num_epochs = 2
    model.run()

    assert len(run("--load-file run --epochs 3").train_outputs) == 100_006
    assert [row.step for row in read_run("run").metrics("train")] == [1, 2, *[1] * 100_000, 3, 4, 5, 6]


@pytest.mark.parametrize("option", ["--load-file", "--layer-def", "--data-path"])
def test_a_tilde_that_names_no_user_is_part_of_the_path(option, capsys):
    assert "~nobody-here" in refusal(f"{NEW_RUN} {option} ~nobody-here/x", capsys)
