"""Writes a batch folder so that it is either complete or plainly not one."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from providers.atomic import sync
from providers.errors import UserError
from providers.folder import BATCH_META_FILE, META_VERSION, Meta
from providers.pickles import save_pickle

STAGING = ".gpumodel-unfinished"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)  # as Lustre and NFS may answer


@contextmanager
def new_batch_folder(out: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill. On success its files move up into `out`, the meta last."""
    staging, existed = out / STAGING, out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        with _locked(out):
            if any(entry != staging for entry in out.iterdir()):
                raise UserError(f"{out}: the folder is not empty, and we overwrite nothing. Choose another --out.")
            shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
            try:
                staging.mkdir()
                yield staging
                for entry in sorted(staging.iterdir(), key=lambda entry: entry.name == BATCH_META_FILE):
                    if entry.name == BATCH_META_FILE:
                        sync(out)  # or a power cut could keep the meta and lose a batch
                    entry.rename(out / entry.name)
            except BaseException:
                shutil.rmtree(staging, ignore_errors=True)
                if not existed:
                    with suppress(OSError):
                        out.rmdir()
                raise
            staging.rmdir()
            sync(out)
    except OSError as error:
        place = error.filename or out
        is_out = Path(place).is_relative_to(out) or out.is_relative_to(place)
        cure = "Check --out." if is_out else "Check that it can be read."
        raise UserError(f"{place}: {error.strerror or error}. {cure}") from error


def save_meta(folder: Path, meta: Meta, compress: bool = False) -> None:
    save_pickle(folder / BATCH_META_FILE, {"gpumodel_version": META_VERSION, **meta}, compress)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"{folder}: another command is writing there. Wait, or choose another --out.") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        yield
    finally:
        os.close(descriptor)
