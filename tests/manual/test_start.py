"""Runs the commands of the Start pages and the README in a shell. tests/install/check.sh does the installing."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpumodel.runs import read_run
from tests.install import photos
from tests.manual.pages import DOCS

ROOT = DOCS.parent
# The first net stands in for the pretrained one, so that no hub is needed. Nothing is built or installed.
PRELUDE = f"""
python() {{ {shlex.quote(sys.executable)} "$@"; }}
gpumodel() {{ if [ "$*" = "train photos" ]; then set -- "$@" --model runs/first; fi; python -m gpumodel "$@"; }}
make() {{ grep --quiet "^$1:" {shlex.quote(str(ROOT / "Makefile"))}; }}
source() {{ [ "$1" = .venv/bin/activate ]; }}
pip() {{ shift; for package; do python -c "import $package"; done; }}
"""


@pytest.fixture(autouse=True)
def new_users_folder(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    photos.main("photos")
    shutil.copytree("photos/rows", "new-photos")
    Path("convnet.py").symlink_to(ROOT / "convnet.py")


def follow(*pages):
    blocks = [block for page in pages for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    shell = subprocess.run(["bash", "-euc", PRELUDE + "".join(blocks)], capture_output=True, text=True, env=environment)
    assert shell.returncode == 0 and "Warning" not in shell.stderr, shell.stdout + shell.stderr
    return shell.stdout


def check_photos():
    with Path("predictions.csv").open(encoding="utf-8-sig") as file:
        classes = [row["class"] for row in csv.DictReader(file)]
    assert len(classes) == photos.PICTURES and classes.count("rows") > 0.8 * photos.PICTURES
    assert Path("model.onnx").stat().st_size > 100_000


@pytest.mark.slow
def test_the_start_pages():
    printed = follow(DOCS / "start/first-net.md", DOCS / "start/photos.md")
    first = read_run("runs/first")
    assert (first.status, first.options["epochs"], len(first.launches)) == ("finished", 12, 2)
    assert first.best.value < 0.15
    assert "66,154" in printed and "conv1.filters" in printed  # the summary, and the comparison
    assert Path("curves.png").exists() and Path("evaluation/report.html").exists()
    check_photos()


@pytest.mark.slow
def test_the_readme():
    follow(ROOT / "README.md")
    assert read_run("runs/first").best.value < 0.15
    check_photos()
