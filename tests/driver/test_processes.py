"""Real processes, real signals."""

import fcntl
import os
import pickle
import pty
import re
import signal
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from gpumodel import IGPUModel
from gpumodel.checkpoint import CheckpointError
from tests.helpers import tiny_runs
from tests.helpers.tiny_runs import NEW_RUN, complete, files, launch, outcome, read_until, train, unbroken

MID_BATCH = f"{NEW_RUN} --fault wait --at 'step 2.2.1'"


def stop(process, number):
    read_until(process.stderr, "waiting")
    process.send_signal(number)
    return process.wait(20)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_saves_in_the_middle_of_a_batch(number):
    with launch(MID_BATCH, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as process:
        assert stop(process, number) == 128 + number
        assert re.search(r"To resume: .*tiny\.py --load-file run\n", process.stdout.read())
        assert process.stderr.read() == f"Stopped by {number.name}.\n"
    checkpoint = IGPUModel.load_checkpoint("run")
    assert (checkpoint["name"], checkpoint["progress"]["steps_done"]) == ("2.2", 2)
    train(NEW_RUN)
    assert outcome("run") == unbroken()


def test_signal_with_the_log_a_closed_pipe():
    with launch(MID_BATCH) as process:
        process.stdout.close()
        assert stop(process, signal.SIGTERM) == 143
        assert "--load-file run\n" in process.stderr.read()
    assert files()[-1] == "2.2"


@pytest.mark.parametrize(
    ("fault", "saved"),
    [("wait --at 'step test 2.5.0'", "2.1"), ("hang --at 'load 2.3'", "2.2"), ("hang --at 'load test 1.5'", "1.2")],
)
def test_signal_during_a_test_or_a_slow_load(fault, saved):
    with launch(f"{NEW_RUN} --test-one 0 --fault {fault}") as process:
        assert stop(process, signal.SIGTERM) == 143
    assert files()[-1] == saved
    train("--load-file run")
    assert outcome("run") == unbroken("--test-one 0")


def catches(process, number):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (number - 1) & 1


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")
def test_second_ctrl_c_leaves_at_once():
    with launch(f"{NEW_RUN} --fault hang --at 'step 2.2.1'") as process:
        read_until(process.stderr, "waiting")
        process.send_signal(signal.SIGINT)
        while catches(process, signal.SIGINT):
            os.sched_yield()
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == -signal.SIGINT


def test_sigusr1_saves_and_goes_on_and_nohup_holds():
    ignore_hangups = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    with launch(f"{MID_BATCH} --max-filesize 9", **ignore_hangups) as process:
        read_until(process.stderr, "waiting")
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGUSR1)
        assert process.wait(20) == 0
        assert len(re.findall(r"^\d\.\d \(.*error:", process.stdout.read(), re.MULTILINE)) == 9
    assert IGPUModel.load_checkpoint("run/2.2")["progress"]["steps_done"] == 2
    assert outcome("run") == unbroken()


def test_forked_loader_can_be_killed_and_ends_the_run():
    with launch(f"{NEW_RUN} --fault fork --at 'load 2.3'") as process:
        os.kill(int(read_until(process.stderr, "loader").split()[1]), signal.SIGTERM)
        assert process.wait(20) == 1
        assert process.stderr.read().endswith("Error: the loader ended with -15\n")
    assert files()[-1] == "2.2"


def test_lines_are_flushed_and_a_second_run_is_refused_until_the_first_dies():
    with launch(MID_BATCH) as process:
        read_until(process.stdout, "2.1 (33.33%)")
        read_until(process.stderr, "waiting")
        with pytest.raises(CheckpointError, match="run is in use by another run"):
            train(NEW_RUN)
        assert train("--load-file run --test-only").test_outputs[-1][1] == 60
    Path("run/.unfinished").write_text("half a checkpoint")
    train(NEW_RUN)
    assert (files(), outcome("run")) == (["3.2", "3.3"], unbroken())


def test_failed_write_is_reported_and_not_claimed():
    status, log, errors = complete(f"{NEW_RUN} --fault full --at 'start 2.2'")
    assert (status, log.count("Saved checkpoint"), files()) == (1, 2, ["1.2", "2.1"])
    assert errors.splitlines()[-1].startswith("Error: Checkpoint run/2.3 could not be written")
    train("--load-file run")
    assert outcome("run") == unbroken()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--epoch-count 3", "Unknown option --epoch-count"),
        ("--train-range 1", "--test-range (Batches to test on) not supplied"),
        ("--load-file nowhere", "nowhere does not exist"),
        (f"{NEW_RUN} --data-provider unheard-of", "No such data provider"),
        (f"{NEW_RUN} --fault nan --at 'step 1.1.0'", "batch 1.1 is NaN"),
    ],
)
def test_errors_exit_with_status_1_and_no_traceback(line, message):
    status, _, errors = complete(line)
    left = ["run"] if "NaN" in message else []  # a run that has trained leaves its records
    assert (status, message in errors, "Traceback" in errors, files(".")) == (1, True, False, left)


def test_a_bug_keeps_its_traceback():
    status, _, errors = complete(f"{NEW_RUN} --fault crash --at 'load 1.2'")
    assert (status, "Traceback" in errors, files()) == (1, True, ["1.1"])


def test_progress_bar_on_a_terminal():
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    shown = b""
    with launch(f"{NEW_RUN} --log full", stdout=terminal), suppress(OSError):
        os.close(terminal)
        while text := os.read(screen, 4096):
            shown += text
    os.close(screen)
    assert re.search(rb"100%\|.*\| 00:00 left, [\d,]+ images/s", shown)
    assert b"\r3.3 (88.89%)... error:" in shown


def test_the_example_learns_and_its_printed_commands_work():
    generator = np.random.default_rng(0)
    Path("data").mkdir()
    Path("data/batches.meta").write_bytes(pickle.dumps({"dims": [3, 1], "num_classes": 3}))
    for number in (1, 2):
        inputs = generator.standard_normal((3, 200), np.float32)
        batch = {"matrices": [inputs, inputs.argmax(axis=0)[None].astype(np.float32)]}
        Path(f"data/data_batch_{number}").write_bytes(pickle.dumps(batch))

    line = """--data-path data --train-range 1 --test-range 2 --epochs 2 --save-file "Ann's run; $HOME" """
    status, log, _ = complete(line, tiny_runs.ROOT / "examples/custom_model.py")
    assert status == 0
    resumed, evaluated = (
        subprocess.check_output(command, shell=True, text=True, env=tiny_runs.ENVIRONMENT)
        for command in re.findall(r"^To \w+: +(.*)", log, re.MULTILINE)
    )
    assert re.findall(r"^(\d\.\d) \(", resumed, re.MULTILINE) == ["3.1", "4.1"]
    assert float(evaluated.split()[-1]) < 0.1
