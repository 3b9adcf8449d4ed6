"""--init-from: what a new run takes from a checkpoint, and what it says about that."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.driver import ModelStateException
from gpumodel.net.transfer import Transfer
from providers.normalisation import Normalisation

LIST_WIDTH = 120
NAMES_IN_ERRORS = 6
SAME_WITHIN = 0.02  # of a mean or a divisor; the means of two parts of one data set differ by less


def require_common_layers(transfer: Transfer, source: str) -> None:
    if transfer.taken:
        return
    clashes = [f"{name}: {transfer.skipped[name]}" for name in transfer.new if name in transfer.skipped]
    theirs, ours = _some(list(transfer.skipped)), _some(transfer.new)
    raise ModelStateException(
        f"--init-from {source} has no layer that fits this net. Its layers with weights are {theirs}, and this net's "
        f"are {ours}. "
        + f"({'; '.join(clashes[:NAMES_IN_ERRORS])}.) " * bool(clashes)
        + "Give the layers to be taken the same names and sizes."
    )


def _some(names: list[str]) -> str:
    return (", ".join(names[:NAMES_IN_ERRORS]) or "none") + ", ..." * (len(names) > NAMES_IN_ERRORS)


def transfer_lines(transfer: Transfer, source: str) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in transfer.skipped.items():
        by_reason.setdefault(reason, []).append(name)
    return [
        f"First weights from {source}",
        _listed("taken", transfer.taken),
        *(_listed("skipped", names, f" ({reason})") for reason, names in by_reason.items()),
        *([_listed("new", transfer.new)] if transfer.new else []),
    ]


def _listed(heading: str, names: Iterable[str], remark: str = "") -> str:
    first = f"  {heading + ':':9}"
    text, indent = ", ".join(names) + remark, " " * len(first)
    return textwrap.fill(text, LIST_WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)


def data_differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    """Between two records of preprocessing. A provider that records none cannot be compared."""
    if "mean" not in theirs or "mean" not in ours:
        return
    (their_mean, their_std), (our_mean, our_std) = _normalisation(theirs), _normalisation(ours)
    same_channels = len(their_mean) == len(our_mean)
    if not same_channels or not np.allclose([their_mean, their_std], [our_mean, our_std], rtol=SAME_WITHIN):
        yield (
            f"was trained on {_formula(their_mean, their_std)}, but this run reads {_formula(our_mean, our_std)}. "
            "The weights may not suit that; see --normalize."
        )
    if list(theirs["crop_shape"]) != list(ours["crop_shape"]):
        their_size, our_size = ("x".join(map(str, record["crop_shape"])) for record in (theirs, ours))
        yield f"was trained on images of {their_size}, and this run has {our_size}."


def _normalisation(record: Mapping[str, Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each channel's mean and divisor."""
    mean = np.mean(record["mean"], axis=(1, 2)) - record["offset"]
    normalisation = Normalisation.from_record(record)
    return mean, np.broadcast_to(normalisation.std if normalisation else 1.0, mean.shape)


def _formula(mean: NDArray[Any], std: NDArray[Any]) -> str:
    def numbers(values: NDArray[Any]) -> str:
        return f"[{', '.join(f'{value:.4g}' for value in values[:4])}{', ...' * (len(values) > 4)}]"

    return f"x - {numbers(mean)}" if (std == 1).all() else f"(x - {numbers(mean)}) / {numbers(std)}"
