"""The settings in which some runs differ."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gpumodel.runs import RunRecord

# These say where files are or how a launch was made. What `--set` and the cfg files held is compared key by key.
PASSED_OVER = {
    *("name", "save-file", "save-path", "load-file", "force", "force-save", "max-filesize", "zip-save"),
    *("set", "layer-def", "layer-params", "layer-path"),
    *("device", "gpu", "num-gpus", "ranks", "threads", "profile", "conserve-mem", "tensorboard"),
}
SETTING = "="  # ends a setting's title, which parts the option `epochs` from the epochs that were trained

Columns = dict[str, list[str]]  # by title, a text for each run


def differing_settings(runs: Sequence[RunRecord]) -> Columns:
    options = _columns([_options(run) for run in runs])
    keys = _columns([run.hyperparameters for run in runs])
    chosen = {name + SETTING: texts for name, texts in (_differing(options) | _merge_layers(keys)).items()}
    return chosen | _differing(_columns([_origin(run) for run in runs]))


def _options(run: RunRecord) -> dict[str, Any]:
    return {name: value for name, value in run.options.items() if name not in PASSED_OVER}


def _origin(run: RunRecord) -> dict[str, Any]:
    origin: dict[str, Any] = {"model": run.model, "parent": run.parent and run.parent.checkpoint}
    for launch in run.launches[-1:]:
        commit = launch.git_commit and launch.git_commit[:12] + "+changes" * launch.git_dirty
        origin |= {"data": launch.data_fingerprint, "git": commit, "version": launch.versions.get("gpumodel")}
    return origin


def _columns(settings: Sequence[dict[str, Any]]) -> Columns:
    names = dict.fromkeys(name for one in settings for name in one)
    return {name: [_text(one.get(name)) for one in settings] for name in names}


def _text(value: Any) -> str:
    if value in (None, [], {}):
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _differing(columns: Columns) -> Columns:
    return {name: texts for name, texts in columns.items() if len(set(texts)) > 1}


def _merge_layers(columns: Columns) -> Columns:
    """A key that differs alike in several layers is shown once: as `a,b.key`, or `*.key` if those are all with it."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for name, texts in _differing(columns).items():
        groups[name.rpartition(".")[2], tuple(texts)].append(name)
    merged = {}
    for (key, shared), names in groups.items():
        everywhere = len(names) == sum(name.endswith(f".{key}") for name in columns)
        layers = "*" if everywhere else ",".join(name.rpartition(".")[0] for name in names)
        merged[f"{layers}.{key}" if len(names) > 1 else names[0]] = list(shared)
    return merged
