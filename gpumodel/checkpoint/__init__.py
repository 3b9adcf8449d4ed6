"""Checkpoints: our file format, the run folder, the writer thread and the reader of cuda-convnet's pickles."""

from gpumodel.checkpoint.contents import Checkpoint, CheckpointError, DamagedCheckpoint, Output
from gpumodel.checkpoint.folder import CheckpointWriter, RunFolder, mark_best
from gpumodel.checkpoint.loading import (
    BEST_LINK,
    checkpoint_files,
    has_newer_checkpoint,
    load_checkpoint,
    load_for_use,
    name_order,
    position_for_use,
)
from gpumodel.checkpoint.lock import is_in_use
from gpumodel.checkpoint.snapshot import Snapshot, check_storable, take_snapshot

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
    "load_checkpoint",
    "load_for_use",
    "mark_best",
    "name_order",
    "position_for_use",
    "take_snapshot",
]
