"""Runs the commands of docs/guides/study.md, with a narrow net, one training batch and few epochs."""

import re
import subprocess
from pathlib import Path

import pytest

from gpumodel.commands import main
from gpumodel.runs import find_runs

PAGE = Path(__file__).parents[2] / "docs" / "guides" / "study.md"
SMALL = {"--train-range": "1", "--test-freq": "1"}
NARROW = ["--set", "conv*.filters=8", "--threads", "1"]


def commands():
    """Each one's words, as a shell expands them."""
    script = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    echo = """gpumodel() { printf '%s\\t' "$@"; echo; }\n"""
    printed = subprocess.run(["bash", "-euc", echo + script], capture_output=True, text=True, check=True).stdout
    return [line.split("\t")[:-1] for line in printed.splitlines()]


def shrunk(words):
    divisor = 5 if words[0] == "prune" else 8  # a pruned run must end later than the dense one
    small = [
        str(int(word) // divisor) if flag == "--epochs" else SMALL.get(flag, word)
        for flag, word in zip(["", *words], words, strict=False)
    ]
    small = [word.replace("half-way/30.4", f"half-way/{30 // divisor}.1") for word in small]
    return small + NARROW if "--train-range" in words else small


@pytest.mark.slow
def test_the_study(capsys):
    pytest.importorskip("optuna")
    for words in commands():
        assert main(shrunk(words)) == 0, words
    printed = capsys.readouterr()
    assert "Suggested factor" in printed.out
    assert "Warning" not in printed.err

    runs = {run.name: run for run in find_runs(["runs"])}
    assert {"dense", "sparse", *(f"grid-{number}" for number in range(1, 7))} <= set(runs)
    dense, sparse = runs["dense"], runs["gradual"]
    assert sparse.parent.id == runs["half-way"].id
    assert float(sparse.hyperparameters["sparsity"]) == pytest.approx(0.9, abs=0.001)
    assert dense.best.measured_on == sparse.best.measured_on == "valid"
    assert dense.best.value < 0.4 and sparse.best.value < 0.8  # guessing gives 0.9
    assert "Pruned in two steps" in Path("report.html").read_text("utf-8")
