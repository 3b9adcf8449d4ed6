"""From a command line to the options and the checkpoint that a model starts with."""

import os
import shlex
from pathlib import Path

from gpumodel.checkpoint import BEST_LINK, Checkpoint, CheckpointError, checkpoint_files, load_checkpoint
from gpumodel.checkpoint.contents import MALFORMED
from gpumodel.errors import ModelStateException, warn
from gpumodel.options import OptionException, OptionsParser
from gpumodel.runs import Metadata, RunRecordError
from gpumodel.runs.metadata import read_metadata
from gpumodel.runs.progress import RunProgress
from providers.paths import expand_home


def load_and_warn(path: str | os.PathLike[str]) -> Checkpoint:
    checkpoint = load_checkpoint(path)
    for warning in checkpoint.warnings:
        warn(warning)
    return checkpoint


def load_for(op: OptionsParser) -> tuple[OptionsParser, Checkpoint | None]:
    """Loads the checkpoint that parsed options name, and merges them with its own."""
    options = op.options
    load_file, save_file = (
        options[name].value if name in options else "" for name in ("load_file", "save_file_override")
    )
    checkpoint = None
    if source := _what_to_load(load_file, save_file):
        checkpoint = load_and_warn(source)
        checkpoint.stored_values = {name: option.value for name, option in checkpoint.op.options.items()}
        checkpoint.op.merge_from(op)
        op = checkpoint.op
    op.eval_expr_defaults()
    return op, checkpoint


def _what_to_load(load_file: str, save_file: str) -> str:
    """Prefers a run folder that has checkpoints, so that one command can start a run and also resume it."""
    if not save_file:
        return load_file
    folder = expand_home(save_file)
    try:
        started = bool(checkpoint_files(folder))
    except FileNotFoundError:
        started = False
    except OSError as error:
        raise CheckpointError(f"--save-file {save_file}: {error.strerror}. It must name a run folder.") from error
    if not started or (load_file and expand_home(load_file).resolve().is_relative_to(folder.resolve())):
        return load_file
    if load_file:
        if not _may_stem_from(folder, expand_home(load_file)):
            raise CheckpointError(
                f"{save_file} holds a run that did not start from {load_file}. "
                f"Name a new folder to start from that, or load {save_file} itself to go on with it."
            )
        warn(f"{save_file} holds checkpoints already, so they are loaded and not {load_file}.")
    return save_file


def _may_stem_from(run: Path, source: Path) -> bool:
    """Whether the run can have started from `source`. It can if it has no record, or if its parent has moved."""
    if not (record := _record_of(run)):
        return True
    if not record.parent:
        return False
    start = Path(record.parent.checkpoint)
    if source.resolve() == start:
        return True
    folder = source if source.is_dir() else source.parent
    if record.parent.id and (named := _record_of(folder)):
        is_parent = named.id == record.parent.id  # which holds in a copy of the project too
    else:
        is_parent = folder.resolve() == start.parent or not start.parent.exists()
    return is_parent and (source.is_dir() or source.name in (BEST_LINK, start.name))  # a folder's checkpoints move on


def _record_of(folder: Path) -> Metadata | None:
    try:
        return read_metadata(folder)
    except RunRecordError:
        return None


def stored_progress(checkpoint: Checkpoint | None) -> RunProgress:
    try:
        return RunProgress(**checkpoint.progress) if checkpoint else RunProgress(steps_done=0)
    except MALFORMED as error:
        raise ModelStateException(f"The checkpoint's record of its progress is not valid: {error}") from error


def had_finished(checkpoint: Checkpoint | None, progress: RunProgress) -> bool:
    """Whether the checkpoint closed the last epoch that its own options asked for."""
    if not checkpoint or progress.steps_done is not None or progress.test_pending:
        return False
    stored, state = checkpoint.stored_values, checkpoint.model_state
    epochs, batches = stored.get("num_epochs"), stored.get("train_batch_range")
    if not (isinstance(epochs, int) and isinstance(batches, list) and batches):
        return False
    return bool(state["epoch"] >= epochs and state["batchnum"] == batches[-1])


def names_a_file(dp_type: str | None) -> bool:
    return ".py:" in (dp_type or "")


def refuse_stored_code(dp_type: str, op: OptionsParser) -> None:
    """Refuses a provider's file that the checkpoint alone names: loading a checkpoint must run no code."""
    if not names_a_file(dp_type):
        return
    option = op.options["dp_type"]
    if dp_type != (option.default if option.inherited else option.recorded):
        raise OptionException(
            f"This run reads its data with the code in {dp_type}, and no code is run on a checkpoint's word "
            f"alone. If you trust that file, add: --data-provider {shlex.quote(dp_type)}"
        )
