"""The weights alone, in PyTorch's layouts. What a program must do to its inputs and outputs is in the metadata."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from gpumodel.interop.export.model import Exportable, Input
from gpumodel.interop.timm import timm_places
from gpumodel.interop.torch_layouts import tensor_places
from gpumodel.version import VERSION

METADATA_VERSION = 1


def write_safetensors(model: Exportable, path: Path) -> None:
    description = {
        "version": METADATA_VERSION,
        "program": f"gpumodel {VERSION}",
        "class_names": list(model.class_names),
        "photo": model.photo,
        "normalisation": _normalisation(model.inputs.get(0)),
        "units": {
            name: {"factors": list(factors), "terms": list(terms)} for name, (factors, terms) in model.units.items()
        },
    }
    path.write_bytes(save(_tensors(model), {"format": "pt", "gpumodel": json.dumps(description)}))


def weights_summary(model: Exportable) -> list[str]:
    """Tells what the file holds, and what it leaves to the program that loads it."""
    names = "timm's names" if timm_places(model.net) else "the layers' names"
    lines = [f"  weights under {names}, in PyTorch's layouts"]
    if model.class_names:
        lines.append(f"  classes {len(model.class_names)} names, in the metadata")
    if normalisation := _normalisation(model.inputs.get(0)):
        mean, std = (_listed(normalisation[key]) for key in ("mean", "std"))
        lines.append(f"  input   give the net (stored values - mean) / std, with mean {mean} and std {std}")
    if model.units:
        lines.append("  output  times `factors` plus `terms`, both in the metadata, gives the targets' own units")
    return lines


def _tensors(model: Exportable) -> dict[str, NDArray[Any]]:
    tensors: dict[str, NDArray[Any]] = {}
    for name, place in (timm_places(model.net) or tensor_places(model.net)).items():
        tensors[name] = place.read(model.state)
        if place.key == "mean":  # PyTorch's batch norms hold this count, and use it only if they have no momentum
            tensors[f"{name.rpartition('.')[0]}.num_batches_tracked"] = np.zeros((), np.int64)
    return tensors


def _normalisation(given: Input | None) -> dict[str, Any] | None:
    """A value for each channel. A mean that differs from pixel to pixel stays (channels, height, width)."""
    if given is None or given.mean is None:
        return None
    mean = given.mean[:, 0, 0] if (given.mean == given.mean[:, :1, :1]).all() else given.mean
    return {"mean": mean.tolist(), "std": [1.0] if given.scale is None else (1 / given.scale).tolist()}


def _listed(values: list[Any]) -> str:
    return (
        ", ".join(f"{value:.6g}" for value in values)
        if np.ndim(values) == 1 and len(values) <= 4
        else "in the metadata"
    )
