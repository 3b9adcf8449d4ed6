"""Our checkpoint format: a snapshot of a run goes in, and the same state comes out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpumodel.checkpoint.container import Tensors, read_container, read_metadata_only, write_container
from gpumodel.checkpoint.contents import HISTORIES, Checkpoint, CheckpointError, DamagedCheckpoint, Output, name_for
from gpumodel.checkpoint.tree import TreeEncoder, decode_tree
from gpumodel.options import OptionsParser, options_from_json, options_to_json
from gpumodel.version import VERSION

FORMAT = "gpumodel-checkpoint"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Snapshot:
    """Everything that a checkpoint holds, out of reach of further training."""

    name: str
    metadata: dict[str, str]
    tensors: Tensors

    def first_non_finite(self) -> str | None:
        """The place in the model's state of the first array that holds a NaN or an infinity."""
        for place, tensor in self.tensors.items():
            checked = tensor.dtype.kind == "f" and tensor.size and not place.startswith("histories/")
            if checked and not (np.isfinite(tensor.min()) and np.isfinite(tensor.max())):
                return place
        return None

    def write(self, file: BinaryIO, folder: str = "", earlier: Mapping[str, int] | None = None, name: str = "") -> None:
        """Writes the checkpoint. A run folder gives its place, its earlier checkpoints, and a free name."""
        provenance = {"name": name or self.name, "folder": folder, "earlier": earlier or {}}
        write_container(file, self.metadata | {"provenance": json.dumps(provenance)}, self.tensors)


def take_snapshot(model_state: Mapping[str, Any], op: OptionsParser, progress: Mapping[str, Any]) -> Snapshot:
    packed = {key: _pack_history(model_state[key]) for key in HISTORIES}
    histories = {key: tables for key, tables in packed.items() if tables is not None}
    trees = {
        "model_state": {key: value for key, value in model_state.items() if key not in histories},
        "histories": histories,
        "progress": dict(progress),
    }
    encoder = TreeEncoder()
    documents = {key: encoder.encode(tree, key) for key, tree in trees.items()} | {"options": options_to_json(op)}
    metadata = {"format": FORMAT, "version": str(FORMAT_VERSION), "program": f"gpumodel {VERSION}"}
    metadata |= {key: json.dumps(document, separators=(",", ":")) for key, document in documents.items()}
    return Snapshot(name_for(model_state), metadata, encoder.tensors)


def check_storable(state: Mapping[str, Any]) -> None:
    """Raises now what a snapshot of `state` would raise later."""
    checked = {key: value for key, value in state.items() if key not in HISTORIES}
    TreeEncoder(copy_arrays=False).encode(checked, "model_state")


def name_at_birth(path: Path) -> str:
    """The name under which one of our checkpoints was written."""
    return str(json.loads(read_metadata_only(path)["provenance"])["name"])


def read_own_checkpoint(path: Path) -> Checkpoint:
    metadata, tensors = read_container(path)
    if metadata.get("format") != FORMAT:
        raise DamagedCheckpoint(f"{path} is a safetensors file, but not a checkpoint.")
    if metadata["version"] != str(FORMAT_VERSION):
        raise CheckpointError(
            f"{path} has format version {metadata['version']}, but this gpumodel reads version {FORMAT_VERSION}. "
            "Upgrade gpumodel."
        )
    state, histories, progress = (
        decode_tree(json.loads(metadata[key]), tensors) for key in ("model_state", "histories", "progress")
    )
    provenance = json.loads(metadata["provenance"])
    return Checkpoint(
        state | {key: _unpack_history(tables) for key, tables in histories.items()},
        options_from_json(json.loads(metadata["options"])),
        progress=dict(progress),
        name=str(provenance["name"]),
        folder=str(provenance["folder"]),
        earlier=dict(provenance["earlier"]),
    )


def _pack_history(history: Any) -> list[dict[str, Any]] | None:
    """Packs a history into arrays, so that a long one stays cheap: a table for each stretch with the same costs.

    None if a model keeps something else in its history.
    """
    try:
        return [_table(list(stretch)) for _, stretch in groupby(history, _layout)]
    except (AttributeError, TypeError, ValueError):
        return None


def _layout(output: Output) -> tuple[object, ...]:
    costs, _ = output
    return *costs, *map(len, costs.values())


def _table(stretch: list[Output]) -> dict[str, Any]:
    costs = list(map(itemgetter(0), stretch))
    columns = {
        name: np.fromiter(chain.from_iterable(map(itemgetter(name), costs)), float).reshape(len(costs), len(values))
        for name, values in costs[0].items()
    }
    return {"costs": columns, "cases": np.array(list(map(itemgetter(1), stretch)))}


def _unpack_history(tables: list[dict[str, Any]]) -> list[Output]:
    history: list[Output] = []
    for table in tables:
        names, columns = list(table["costs"]), [column.tolist() for column in table["costs"].values()]
        for cases, *values in zip(table["cases"].tolist(), *columns, strict=True):
            history.append((dict(zip(names, values, strict=True)), cases))
    return history
