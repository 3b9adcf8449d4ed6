"""A run folder on a file system without locks."""

import errno
import fcntl
import json
import os
import socket
import subprocess
import time

import pytest

from gpumodel.checkpoint import CheckpointError, RunFolder, is_in_use, lock


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def no_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "lockf", refuse)
    monkeypatch.setattr(os, "lockf", refuse)


def leave_claim(folder, host, pid, age=0):
    (folder / ".lock").write_text(json.dumps({"version": 1, "host": host, "pid": pid}))
    os.utime(folder / ".lock", (time.time() - age,) * 2)


def test_a_run_takes_the_folder_and_keeps_its_claim_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.001)
    folder = RunFolder(tmp_path)
    assert json.loads((tmp_path / ".lock").read_text())["pid"] == os.getpid()
    os.utime(tmp_path / ".lock", (0, 0))
    assert any(time.sleep(0.01) or (tmp_path / ".lock").stat().st_mtime for _ in range(3000))
    folder.close()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("host", [socket.gethostname(), "node7"], ids=["here", "elsewhere"])
def test_a_live_run_keeps_others_out(tmp_path, host):
    leave_claim(tmp_path, host, os.getppid())
    assert is_in_use(tmp_path)
    with pytest.raises(CheckpointError, match=f"in use by another run, process {os.getppid()} on {host}"):
        RunFolder(tmp_path)


@pytest.mark.parametrize(("host", "age"), [(socket.gethostname(), 0), ("node7", 61)], ids=["here", "elsewhere"])
def test_a_dead_run_does_not(tmp_path, host, age):
    with subprocess.Popen(["true"]) as dead:
        pass
    leave_claim(tmp_path, host, dead.pid, age)
    assert not is_in_use(tmp_path)
    RunFolder(tmp_path).close()
