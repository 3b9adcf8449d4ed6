"""Keeps a second run out of a run folder. The system drops the lock when its process dies.

Where the file system has no locks, as on Lustre mounted without `flock`, a lease in the lock's file stands in.
"""

import errno
import fcntl
import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from gpumodel.checkpoint.contents import MALFORMED, CheckpointError

LOCK_FILE = ".lock"
KERNEL_ENOTSUPP = 524  # some network file systems let it out, though it has no name outside the kernel
NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, KERNEL_ENOTSUPP}
LEASE_VERSION = 1
RENEWAL_SECONDS = 10
LAPSE_SECONDS = 60

# POSIX locks work over NFS and don't pass to forked loaders, but they don't part two runs in one process.
_held: set[Path] = set()
_held_guard = threading.Lock()


class FolderLock:
    def __init__(self, folder: Path) -> None:
        self._path = folder.resolve() / LOCK_FILE
        self._lease: Lease | None = None
        with _held_guard:
            if self._path in _held or not self._acquire():
                raise CheckpointError(f"{folder} is in use by another run. Stop that one, or use another --save-file.")
            _held.add(self._path)

    def _acquire(self) -> bool:
        while True:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                self._lock_or_lease()
            except BaseException as error:
                os.close(self._descriptor)
                if isinstance(error, BlockingIOError | PermissionError):
                    return False
                raise
            if self._lease or os.fstat(self._descriptor).st_nlink:
                return True
            os.close(self._descriptor)  # its holder removed it just before we locked it

    def _lock_or_lease(self) -> None:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            self._lease = Lease(self._path)

    def release(self) -> None:
        with _held_guard:
            try:
                if self._lease:
                    self._lease.end()
                if self._lease or not os.fstat(self._descriptor).st_size:  # or else it is another program's file
                    self._path.unlink(missing_ok=True)
            finally:
                os.close(self._descriptor)
                _held.remove(self._path)


def is_in_use(folder: Path) -> bool:
    """Whether a live run holds the folder. Asking disturbs no run."""
    path = folder.resolve() / LOCK_FILE
    with _held_guard:
        if path in _held:  # opening and closing the file would drop this process's lock
            return True
        try:
            file = path.open("rb")
        except OSError:
            return False
        with file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    return True
        return _lease_holder(path) is not None


class Lease:
    """A claim on a folder that needs no lock: a file names its holder, who keeps touching it."""

    def __init__(self, path: Path) -> None:
        if other := _lease_holder(path):
            raise CheckpointError(
                f"{path.parent} is in use by another run, {other}. Stop that one, or use another --save-file. "
                f"If it has died, the folder is free after {LAPSE_SECONDS} seconds."
            )
        self._path = path
        path.write_text(json.dumps({"version": LEASE_VERSION, "host": socket.gethostname(), "pid": os.getpid()}))
        self._ended = threading.Event()
        threading.Thread(target=self._renew, name="lease", daemon=True).start()

    def _renew(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                os.utime(self._path)

    def end(self) -> None:
        self._ended.set()


def _lease_holder(path: Path) -> str | None:
    """Names the other process that has a lease in this file. One of this machine loses it as soon as it dies."""
    try:
        claim = json.loads(path.read_bytes())
        host, pid = str(claim["host"]), int(claim["pid"])
        if host == socket.gethostname():
            if pid == os.getpid():  # the number of a dead run, given out again
                return None
            with suppress(PermissionError):  # it is another user's, and alive
                os.kill(pid, 0)
        return f"process {pid} on {host}" if time.time() - path.stat().st_mtime < LAPSE_SECONDS else None
    except (OSError, *MALFORMED):
        return None
