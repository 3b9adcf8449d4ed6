"""A claim on a folder that needs no lock: a file names its holder, who keeps touching it."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from gpumodel.checkpoint.errors import MALFORMED, CheckpointError

VERSION = 1
RENEWAL_SECONDS = 10
LAPSE_SECONDS = 60


class Lease:
    def __init__(self, path: Path) -> None:
        if other := holder(path):
            raise CheckpointError(
                f"{path.parent} is in use by another run, {other}. Stop that one, or use another --save-file. "
                f"If it has died, the folder is free after {LAPSE_SECONDS} seconds."
            )
        self._path = path
        path.write_text(json.dumps({"version": VERSION, "host": socket.gethostname(), "pid": os.getpid()}))
        self._ended = threading.Event()
        threading.Thread(target=self._renew, name="lease", daemon=True).start()

    def _renew(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                os.utime(self._path)

    def end(self) -> None:
        self._ended.set()


def holder(path: Path) -> str | None:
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
