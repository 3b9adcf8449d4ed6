"""`ConvNet`'s entries in a checkpoint's `model_state`, whichever program wrote it."""

from dataclasses import asdict
from typing import Any

from gpumodel import net
from gpumodel.checkpoint import Checkpoint
from gpumodel.errors import ModelStateException
from gpumodel.net import Net, State
from gpumodel.plan import Position

IMPORTED_VERSIONS = {"cuda-convnet1": 1, "cuda-convnet2": 2}


def imported_version(checkpoint: Checkpoint | None) -> int | None:
    """The version of cuda-convnet that wrote it, if either did."""
    return IMPORTED_VERSIONS.get(checkpoint.get("written_by", "")) if checkpoint else None


def is_imported(checkpoint: Checkpoint | None) -> bool:
    """Whether its run began in cuda-convnet, whoever saved it last."""
    if not checkpoint or imported_version(checkpoint):
        return bool(checkpoint)
    state = checkpoint["model_state"]
    if "imported" in state:
        return bool(state["imported"])
    # Before that entry there is this sign: the history counts cases that no engine of ours has trained on.
    return sum(cases for _, cases in state["train_outputs"]) > engine_position(state.get("engine_position")).cases


def starting_entries() -> dict[str, Any]:
    """Those of a net that no engine of ours has trained. A new entry of `ConvNet`'s gets its default here."""
    return {"class_names": [], "engine_position": asdict(Position()), "engine_precision": "fp32"}


def source_of(checkpoint: Checkpoint) -> str:
    return str(checkpoint.get("path", "the checkpoint"))


def stored_entry(checkpoint: Checkpoint, key: str, kind: type) -> Any:
    value = checkpoint["model_state"].get(key)
    if not isinstance(value, kind):
        raise ModelStateException(
            f"{source_of(checkpoint)} has no valid {key!r}, so ConvNet did not write it. "
            "Load it with the model that did."
        )
    return value


def engine_position(stored: object) -> Position:
    if isinstance(stored, dict):
        counts: list[Any] = [stored.get("cases"), stored.get("passes"), stored.get("largest_batch", 0)]
        if all(isinstance(count, int) and 0 <= count < 2**62 for count in counts):
            return Position(*counts)
    raise ModelStateException("The checkpoint has no valid 'engine_position'. Use another.")


def stored_net(checkpoint: Checkpoint) -> tuple[Net, State]:
    """The net and the weights as they were saved, whoever wrote them. Needs no other file."""
    layers, source = stored_entry(checkpoint, "layers", dict), source_of(checkpoint)
    if version := imported_version(checkpoint):
        return net.import_layers(layers, version, source)
    saved = net.restore_net(stored_entry(checkpoint, "net_description", dict), source=source)
    net.check_state(saved, layers, source)
    return saved, layers
