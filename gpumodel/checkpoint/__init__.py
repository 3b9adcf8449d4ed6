"""Checkpoints: our file format, the run folder, the writer thread and the reader of cuda-convnet's pickles."""

from gpumodel.checkpoint.errors import CheckpointError, DamagedCheckpoint
from gpumodel.checkpoint.folder import RunFolder, mark_best
from gpumodel.checkpoint.history import Output
from gpumodel.checkpoint.loading import (
    Checkpoint,
    has_newer_checkpoint,
    is_renamed,
    load_checkpoint,
    load_for_use,
    position_for_use,
)
from gpumodel.checkpoint.lock import is_in_use
from gpumodel.checkpoint.names import BEST_LINK, checkpoint_files
from gpumodel.checkpoint.snapshot import Snapshot, check_storable, take_snapshot
from gpumodel.checkpoint.writer import CheckpointWriter

__all__ = [
    "BEST_LINK",
    "Checkpoint",
    "CheckpointError",
    "CheckpointWriter",
    "DamagedCheckpoint",
    "Output",
    "RunFolder",
    "Snapshot",
    "check_storable",
    "checkpoint_files",
    "has_newer_checkpoint",
    "is_in_use",
    "is_renamed",
    "load_checkpoint",
    "load_for_use",
    "mark_best",
    "position_for_use",
    "take_snapshot",
]
