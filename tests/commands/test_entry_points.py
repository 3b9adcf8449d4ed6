"""convnet.py and the gpumodel command, in real processes."""

import os
import re
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from gpumodel import ConvNet
from gpumodel.commands import VERBS, main
from gpumodel.version import VERSION
from tests.helpers.running import DEVICE, NEW_RUN, assert_same_run, edit_batch, run, write_data, write_net
from tests.helpers.tiny_runs import ENVIRONMENT, ROOT, complete

SCRIPT = ROOT / "convnet.py"

# Batch 3 is loaded while batch 2 computes.
STOPPER = """
import os, signal, providers

class P(providers.CIFARDataProvider):
    def get_next_device_batch(self):
        if self.curr_batchnum == 3 and not os.path.exists("stopped"):
            open("stopped", "w").close()
            os.kill(os.getpid(), signal.SIGTERM)
        return super().get_next_device_batch()
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_bare_command_trains_the_example_and_its_printed_command_evaluates_it():
    status, log, errors = complete("--train-range 1 --test-range 6 --epochs 1", SCRIPT)
    assert (status, errors, "built-in example" in log) == (0, "", True)
    command = re.search(r"^To evaluate: (.*)", log, re.MULTILINE)[1]
    evaluated = subprocess.check_output(command, shell=True, text=True, env=ENVIRONMENT)
    trained_costs, evaluated_costs = (re.search(r"Test output=+\n(.*)", text)[1] for text in (log, evaluated))
    assert trained_costs == evaluated_costs


def test_a_signal_inside_a_long_batch_saves_and_the_resume_is_exact():
    write_data()
    edit_batch(2, data=lambda data: data.repeat(400, axis=1), labels=lambda labels: labels.repeat(400))
    write_net(params="[DEFAULT] epsW=0.000001 epsB=0.0001 momW=0.9 momB=0.9 coeff=1")
    Path("stopper.py").write_text(STOPPER)
    line = f"{NEW_RUN} {DEVICE} --inner-size 6 --mini 2 --train-range 1-3 --test-range 4 --data-provider stopper.py:P"
    status, log, errors = complete(line, SCRIPT)
    assert (status, errors) == (128 + signal.SIGTERM, "Stopped by SIGTERM.\n")
    assert "--load-file run --device cpu --threads 1 --data-provider stopper.py:P\n" in log
    assert len(ConvNet.load_checkpoint("run")["model_state"]["train_outputs"]) == 1
    run(line)
    run(f"{line} --save-file unbroken")
    assert_same_run("run", "unbroken")


def test_sigusr1_during_start_up_does_no_harm():
    Path("slow.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGUSR1)\nfrom providers import *\n")
    write_data()
    write_net()
    assert complete(f"{NEW_RUN} {DEVICE} --data-provider slow.py:CIFARDataProvider", SCRIPT)[0] == 0


def test_a_python_without_the_dependencies_hands_over_to_the_venv_or_says_to_run_make():
    Path("project/gpumodel").mkdir(parents=True)
    for name in "convnet.py", "gpumodel/__init__.py", "gpumodel/launch.py", "gpumodel/version.py":
        shutil.copy(ROOT / name, Path("project", name))
    venv.create("bare", symlinks=True)

    def start():
        command = ["bare/bin/python", "project/convnet.py", "--mini", "a b"]
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})

    refused = start()
    assert (refused.returncode, "lacks numpy" in refused.stderr, "make -C" in refused.stderr) == (1, True, True)
    python = Path("project/.venv/bin/python")
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    python.chmod(0o755)
    assert start().stdout == "project/convnet.py|--mini|a b|"


def test_python_m_gpumodel_exits_with_the_status_of_an_error():
    command = [sys.executable, "-m", "gpumodel", "train", "--load-file", "nowhere"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert (done.returncode, done.stderr) == (
        1,
        "Error: nowhere does not exist. Name a checkpoint file or a run folder.\n",
    )


@pytest.mark.parametrize(
    ("line", "status", "texts"),
    [
        ("", 0, list(VERBS)),
        ("--version", 0, [f"gpumodel {VERSION}"]),
        ("train --help", 0, ["--layer-def", "Example:"]),
        ("make-data --help", 0, ["fashion-mnist"]),
        ("trian", 2, ["invalid choice", "train"]),
    ],
)
def test_help_and_unknown_verbs(line, status, texts, capsys):
    with pytest.raises(SystemExit) as ended:
        main(line.split())
    shown = "".join(capsys.readouterr())
    assert (ended.value.code, [text for text in texts if text not in shown]) == (status, [])


def test_a_verbs_error_is_one_line(capsys):
    assert main(["make-data", "mnist", "--src", "nowhere", "--out", "data"]) == 1
    assert re.fullmatch(r"Error: .*nowhere.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("line", ["completion bash", "doctor", "summary"])
def test_a_reader_that_has_left_gets_no_traceback(line):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed_pipe:
        command = [sys.executable, "-m", "gpumodel", *line.split()]
        done = subprocess.run(command, env=ENVIRONMENT, stdout=closed_pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")
