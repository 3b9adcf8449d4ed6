"""However a run on several ranks ends, it says why once, leaves no process behind, and can be resumed."""

import os
import signal
from pathlib import Path

import pytest

from providers import load_pickle, save_pickle
from tests.helpers.running import assert_same_run, make, saved
from tests.helpers.tiny_runs import read_until
from tests.ranks.running import ENDLESS, RUN, SCRIPT, complete, launch, mpirun, succeed, write_jpegs

NO_SCHEDULED_SAVE = f"{ENDLESS} --test-freq 1000000"


def descendants(process):
    files = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(word) for file in files for word in file.read_text().split()]
    return children + [found for child in children for found in descendants(child)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("refuse 2", "Error: Rank 2: the planted fault\n"),
        ("refuse 0", "Error: the planted fault\n"),
        ("refuse 0 1 2", ": the planted fault\n"),
        ("bug 1", "ZeroDivisionError: the planted fault\n"),
        ("kill 1", "rank 1"),
        ("kill 0", "rank 0"),
    ],
)
def test_a_rank_that_fails_ends_all(fault, message):
    status, _, errors = complete(f"{ENDLESS} --ranks {3 if '2' in fault else 2}", script=SCRIPT, FAULT=fault)
    assert (status, errors.count(message), errors.count("Traceback")) == (1, 1, "bug" in fault), errors
    assert errors.startswith("Error: A rank died" if "kill" in fault else "Error: ")
    assert "refuse" not in fault or errors.count("\n") == 1
    assert len(saved()["train_outputs"]) in (1, 2)  # the second checkpoint may have been under way


def test_a_damaged_image_in_another_rank_s_share_ends_the_run_with_a_checkpoint():
    write_jpegs()
    batch = load_pickle("data/data_batch_2")
    batch["data"][6] = b"no image"  # the last case of the first minibatch
    save_pickle("data/data_batch_2", batch)
    status, log, errors = complete(f"{RUN} --test-freq 9 --shuffle 0 --ranks 2")
    assert (status, errors.count("\n"), log.count("To resume:")) == (1, 1, 1)
    assert errors.startswith("Error: Rank 1: ") and "data_batch_2, case 6: the image is damaged" in errors
    assert len(saved()["train_outputs"]) == 1


def test_a_mistake_is_reported_once():
    Path("layers.cfg").write_text("[data]\ntype=dada\n")
    status, _, errors = complete(f"{RUN} --ranks 2")
    assert (status, errors.count("\n")) == (1, 1) and errors.startswith("Error: layers.cfg:2")
    status, _, errors = complete(f"{RUN} --ranks 3", starter=mpirun(2))
    assert (status, errors.count("Error: --ranks is 3, but 2 ranks were started")) == (1, 1)


@pytest.mark.parametrize(("number", "to_all"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_a_signal_saves_and_the_resume_is_exact(number, to_all):
    """A scheduler signals every process of a job."""
    with launch(f"{NO_SCHEDULED_SAVE} --ranks 2") as process:
        read_until(process.stdout, "2.1 (")
        for target in [process.pid, *(descendants(process.pid) if to_all else ())]:
            os.kill(target, number)
        log, errors = process.communicate(timeout=100)
    assert (process.returncode, errors, log.count("To resume:")) == (128 + number, f"Stopped by {number.name}.\n", 1)
    if to_all:
        epochs = make("--load-file run").epoch + 1
        succeed(f"--load-file run --epochs {epochs} --ranks 2")
        succeed(f"{NO_SCHEDULED_SAVE} --epochs {epochs} --ranks 2 --save-file unbroken")
        assert_same_run("run", "unbroken")


@pytest.mark.parametrize("starter", ["launcher", "mpirun"])
def test_sigusr1_saves_and_a_killed_starter_leaves_no_rank(starter):
    line, settings = ("", {"starter": mpirun(2)}) if starter == "mpirun" else ("--ranks 2", {})
    with launch(f"{NO_SCHEDULED_SAVE} {line}", **settings) as process:
        read_until(process.stdout, "1.2 (")
        process.send_signal(signal.SIGUSR1)
        read_until(process.stdout, "Saved checkpoint")
        read_until(process.stdout, "%)...")
    assert saved()["train_outputs"]
