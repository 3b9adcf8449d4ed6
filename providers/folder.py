"""The files of a batch folder: their names, its meta, and the joining of sub-batches."""

import re
import shlex
from collections.abc import Iterable
from itertools import count, groupby, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from providers.errors import DataProviderException
from providers.pickles import StrPath, load_pickle

BATCH_META_FILE = "batches.meta"
BATCH_REGEX = re.compile(r"^data_batch_(\d+)(\.\d+)?$")
META_VERSION = 1

Meta = dict[str, Any]


def alphanum_key(name: str) -> list[int | str]:
    """Sorts "batch_2" before "batch_10"."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]


def batch_path(folder: StrPath, number: int) -> Path:
    return Path(folder) / f"data_batch_{number}"


def batch_names(folder: StrPath) -> list[str]:
    return [name for name in _names(Path(folder)) if BATCH_REGEX.match(name)]


def batch_numbers(folder: StrPath) -> list[int]:
    return sorted({int(match[1]) for match in map(BATCH_REGEX.match, _names(Path(folder))) if match})


def numbered_parts(batch: Path) -> list[Path]:
    """`data_batch_N.1`, `.2` and so on, up to the first that is missing."""
    return list(takewhile(Path.exists, (Path(f"{batch}.{part}") for part in count(1))))


def folder_parts(batch: Path) -> list[Path]:
    parts = [batch / name for name in _names(batch) if not name.startswith(".")]
    if not parts:
        raise DataProviderException(f"{batch}: the folder holds no sub-batches. Make the batch again.")
    return parts


def read_batch_file(path: StrPath) -> Any:
    batch = load_pickle(path)
    if isinstance(batch, dict):
        return {_text(key): value for key, value in batch.items()}
    return batch


def recorded_parts(meta: Meta) -> dict[str, list[int]]:
    """The batches of each part that the meta records. Other programs' metas may use the key for something else."""
    recorded = meta.get("parts")
    if not (isinstance(recorded, dict) and all(isinstance(part, dict | list) for part in recorded.values())):
        return {}
    return {name: list(part) for name, part in recorded.items()}


def read_meta(folder: StrPath) -> Meta:
    path = Path(folder) / BATCH_META_FILE
    if not path.exists():
        if folder == "":  # as in an imported model
            raise DataProviderException("This run names no data folder. Give one with --data-path.")
        refuse_cifar_download(folder)
        names = _names(Path(folder))
        found = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "") or "nothing"
        raise DataProviderException(
            f"{folder}: not a batch folder, as it has no {BATCH_META_FILE} (it holds {found}). "
            "Check --data-path, or make one with `gpumodel make-data`."
        )
    meta = read_batch_file(path)
    if not isinstance(meta, dict):
        raise DataProviderException(f"{path}: holds a {type(meta).__name__}, but must hold a dict.")
    version = meta.get("gpumodel_version", META_VERSION)
    if version != META_VERSION:
        raise DataProviderException(f"{path}: has format {version}, and we read {META_VERSION}. Upgrade gpumodel.")
    if isinstance(meta.get("label_names"), list | tuple | np.ndarray):
        meta["label_names"] = [_text(name) for name in meta["label_names"]]
    return meta


def meta_entry(folder: StrPath, meta: Meta, key: str, meaning: str) -> Any:
    if key not in meta:
        raise DataProviderException(
            f"{Path(folder) / BATCH_META_FILE}: has no '{key}' ({meaning}). Add it, or use another --data-provider."
        )
    return meta[key]


def check_batches_exist(folder: StrPath, wanted: Iterable[int]) -> None:
    present = batch_numbers(folder)
    if missing := sorted(set(wanted) - set(present)):
        refuse_cifar_download(folder)
        found = f"batches {as_ranges(present)}" if present else "no data_batch_N files"
        raise DataProviderException(
            f"{folder}: has no batch {as_ranges(missing)}; it holds {found}. Check --train-range and --test-range."
        )


def refuse_cifar_download(folder: StrPath) -> None:
    """CIFAR's own archives look like batch folders, but have no mean and no numbered test batch."""
    path = Path(folder)
    for dataset, unpacked, test_file in (
        ("cifar10", "cifar-10-batches-py", "test_batch"),
        ("cifar100", "cifar-100-python", "test"),
    ):
        has_meta = (path / "meta").is_file() or (dataset == "cifar10" and (path / BATCH_META_FILE).is_file())
        if (has_meta and (path / test_file).is_file()) or (path / unpacked / test_file).is_file():
            raise DataProviderException(
                f"{folder}: this is CIFAR's own download, not a batch folder. Convert it with "
                f"`gpumodel make-data {dataset} --src {shlex.quote(str(folder))} --out data/{dataset}`."
            )


def _names(folder: Path) -> list[str]:
    try:
        return sorted((entry.name for entry in folder.iterdir()), key=alphanum_key)
    except OSError as error:
        raise DataProviderException(
            f"{folder}: cannot read the data folder: {error.strerror}. Check --data-path."
        ) from error


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def as_ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def append_sub_batch(main: dict[str, Any], sub: dict[str, Any], meta: Meta) -> None:
    if isinstance(sub["data"], list):
        axis, cases = 0, len(sub["data"])
        main["data"] = [*main["data"], *sub["data"]]
    else:
        dims = meta.get("num_vis", np.size(meta.get("data_mean", ())))
        in_columns = sub["data"].ndim == 2 and len(main["data"]) == len(sub["data"]) == dims
        axis = int(in_columns and not meta.get("data_in_rows"))
        cases = sub["data"].shape[axis]
        main["data"] = np.concatenate([main["data"], sub["data"]], axis)
    if "labels" in main and "labels" in sub:
        main["labels"] = _join_labels(main["labels"], sub["labels"], cases, axis)
    for key, items in sub.items():  # such as "paths"
        if key not in ("data", "labels") and isinstance(items, list) and len(items) == cases and key in main:
            main[key] = [*main[key], *items]


def _join_labels(main: Any, sub: Any, cases: int, data_axis: int) -> Any:
    """Joins labels. Any that don't number the sub-batch's cases cover the whole batch, as cuda-convnet needed."""
    if isinstance(sub, list | tuple):
        return [*main, *sub] if len(sub) == cases else main
    axes = [axis for axis, size in enumerate(sub.shape) if size == cases]
    if not axes:
        return main
    if len(axes) > 1 and cases == 1:
        return np.concatenate([main, sub], int(np.argmax(main.shape)))
    return np.concatenate([main, sub], data_axis if data_axis in axes else axes[0])
