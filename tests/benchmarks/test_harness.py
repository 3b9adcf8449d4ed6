"""The comparison's harness, with stand-ins for the peers. Nothing here asserts a speed."""

import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from gpumodel.net import DataSpec, Shape, read_net
from harness.field import read_reports
from harness.own_training import read_log
from harness.results import Entry, Race, Results
from harness.turns import ROOT, Contestant, NotTimed, race
from harness.workloads import OWN
from tests.install.stand_ins import program
from workers import job
from workers.layers import read_layers
from workers.sample import Sample, piece_sizes

# It notes each piece of work in the file that all share.
WORKER = """
import sys, time
name, diary, pieces = sys.argv[1:]
print("a library's own line")
print('benchmark {"about": {"version": "7", "setting": "its best"}}', flush=True)
for _ in range(int(pieces)):
    time.sleep(0.02)
    with open(diary, "a") as file:
        file.write(name)
    print('benchmark {"images": 3}', flush=True)
sys.exit(3)
"""
RACE = Race(
    "resnet18",
    "train",
    160,
    32,
    {
        "gpumodel": Entry(rates=[200, 330, 240]),
        "torch": Entry(rates=[90, 90, 400]),
        "compiled": Entry(rates=[100, 110, 160]),
        "jax": Entry(failure="it ended with status 1"),
    },
)
RESULTS = Results("A processor", "cpu", 2, "auto", "2026-01-01", 1.0, [RACE])


def script(name, *words):
    return subprocess.run([sys.executable, ROOT / "benchmarks" / name, *words], capture_output=True, text=True)


def test_contestants_take_turns_and_one_that_fails_stops_no_other(tmp_path):
    diary, pieces = tmp_path / "diary", {"a": "100000", "b": "0", "c": "100000"}
    commands = {name: [sys.executable, "-c", WORKER, name, str(diary), count] for name, count in pieces.items()}
    entries = race([Contestant(name, command, read_reports) for name, command in commands.items()], 3, 0.1)
    assert [len(entry.rates) for entry in entries.values()] == [3, 0, 3]
    assert (entries["a"].version, entries["a"].setting) == ("7", "its best")
    assert entries["b"].failure == "it ended with status 3"
    assert diary.read_text().count("ca") <= 4  # side by side they would alternate at every piece


def test_our_log_counts_from_the_end_of_the_first_epoch_and_a_nan_fails():
    batches = [f"{number // 3 + 1}.{number % 3 + 1} (0.00%)... logprob:  2.3, 0.9" for number in range(5)]
    entry = Entry()
    pieces = read_log(["Running on the CPU in bf16, since so", *batches, "2.3 (0%)... logprob:  nan, 1"], entry, 64)
    assert [next(pieces) for _ in range(3)] == [64] * 3 and entry.setting == "the CPU in bf16"
    with pytest.raises(NotTimed, match="the cost is nan"):
        next(pieces)


def test_a_slow_moment_does_not_cost_a_peer_its_best_setting(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(job.time, "perf_counter", lambda: clock[0])

    def taking(*seconds):
        times = iter(seconds)
        return lambda: clock.append(clock.pop() + next(times))

    settings = {"steady": taking(9, 2, 2, 2), "hopeless": taking(9, 8), "unlucky": taking(9, 3, 1)}
    best, _, seconds = job._fastest(settings.items(), lambda: None)
    assert (best, seconds) == ("unlucky", {"steady": 2, "hopeless": 8, "unlucky": 1})


def test_wrong_scores_are_not_timed(tmp_path):
    scores = np.random.default_rng(0).normal(size=(8, 100))
    np.savez(tmp_path / "sample.npz", pictures=np.zeros((8, 2, 2, 3), np.uint8), scores=scores)
    sample = Sample(job.Job("net", 2, 100, 8, "cpu", 1, "auto", str(tmp_path)))
    sample.check(scores - np.arange(8)[:, None])
    for wrong in scores[::-1], scores * np.nan:
        with pytest.raises(SystemExit, match="differ from PyTorch's"):
            sample.check(wrong)


def test_pieces_divide_the_minibatch_and_give_each_stream_one():
    assert [piece_sizes(*case) for case in [(32, 1), (32, 2), (1, 2), (6, 2)]] == [[32, 4, 1], [16, 4, 1], [], [3, 1]]


def test_the_peers_build_the_net_that_we_train():
    for name, work in OWN.items():
        image, files = Shape(3, work.side, work.side), ROOT / "benchmarks/nets"
        data = DataSpec({0: image.size, 1: 1}, {0: image}, work.classes)
        ours = read_net(files / f"{name}-layers.cfg", files / f"{name}-params.cfg", data).layers
        for layer in read_layers(name, work.side):
            assert layer.channels * layer.side**2 == ours[layer.name].outputs, (name, layer.name)


def test_the_report_pairs_our_rounds_with_the_best_peers(tmp_path):
    (tmp_path / "old.json").write_text(replace(RESULTS, races=[replace(RACE, side=1)]).json())
    (tmp_path / "new.json").write_text(RESULTS.json())
    done = script("report.py", tmp_path / "old.json", tmp_path / "new.json", "--chart", tmp_path / "chart.svg")
    row = "| resnet18 | 160 | 32 | 240 (200 to 330) | 90.0 (90.0 to 400.0) | 110 (100 to 160) | failed | "
    assert row + "2.00 (1.50 to 3.00) |" in done.stdout and "| resnet18 | 1 |" not in done.stdout
    assert ElementTree.parse(tmp_path / "chart.svg").getroot().tag.endswith("svg")
    assert "2.00\N{MULTIPLICATION SIGN} torch.compile" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "has format 2"), ("[", "cannot be read"), (replace(RESULTS, threads=4).json(), "differ")],
)
def test_results_that_do_not_fit_are_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(RESULTS.json())
    (tmp_path / "b.json").write_text(text)
    done = script("report.py", tmp_path / "a.json", tmp_path / "b.json")
    assert done.returncode == 1 and done.stderr.startswith("Error: ") and message in done.stderr


def test_a_comparison_trains_our_net_and_writes_its_results(tmp_path):
    peer = program(tmp_path / "python", """while sleep 0.02; do echo 'benchmark {"images": 1}'; done""")
    options = "--nets=quick", "--mini=4", "--peers=torch", "--rounds=2", "--seconds=0.05", "--precision=fp32"
    done = script("compare.py", *options, f"--peer-python={peer}", f"--out={tmp_path}/results.json")
    assert done.returncode == 0, done.stderr
    [found] = json.loads((tmp_path / "results.json").read_text())["races"]
    assert {name: len(entry["rates"]) for name, entry in found["entries"].items()} == {"gpumodel": 2, "torch": 2}
    assert found["entries"]["gpumodel"]["setting"].count("in fp32") == 1
    assert "| quick | 32 | 4 | " in done.stdout and (tmp_path / "results.svg").exists()
