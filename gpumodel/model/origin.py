"""Where a model's net and weights come from: the two files, or a checkpoint."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpumodel import example, net
from gpumodel.checkpoint import Checkpoint
from gpumodel.driver.events import Notice
from gpumodel.model import fine_tuning, own_data
from gpumodel.model.edits import definition_edits
from gpumodel.model.memory import require_memory
from gpumodel.model.options import Settings
from gpumodel.model.sample import first_training_cases
from gpumodel.model.stored import imported_version, is_imported, source_of, stored_entry, stored_net
from gpumodel.net import DataSpec, Net, Override, Shape, State
from gpumodel.net.errors import listed
from gpumodel.net.transfer import match_layers
from gpumodel.options import OptionException
from providers import DataProvider, DataProviderException
from providers.paths import expand_home
from providers.trained_on import TRAINED_ON

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet


def data_dialect(settings: Settings, checkpoint: Checkpoint | None) -> int:
    """Which version's `cifar` provider is meant."""
    if checkpoint:
        return imported_version(checkpoint) or int(stored_entry(checkpoint, "data_dialect", int))
    if settings.was_chosen("inner_size") or settings.was_chosen("scalar_mean"):
        return 2
    return net.dialect_of(_cfg_path(settings, settings.layer_def))


def build_net(model: "ConvNet", provider: DataProvider) -> tuple[Net, State]:
    data, settings = _data_spec(provider), model.settings
    if model.has_batch_hooks:  # a script may turn the labels into anything
        data = replace(data, task=None)
    built, state = _resumed_net(model, model.load_dic, data) if model.load_dic else _new_net(model, provider, data)
    if settings.conv_to_local:
        built, state = net.conv_to_local(built, state, settings.conv_to_local)
    if settings.unshare_weights:
        built, state = net.unshare_weights(built, state, settings.unshare_weights)
    for note in built.notes:
        model.notify(Notice(note, warning=True))
    return built, state


def _new_net(model: "ConvNet", provider: DataProvider, data: DataSpec) -> tuple[Net, State]:
    settings = model.settings
    definition, parameters = (_cfg_path(settings, name) for name in (settings.layer_def, settings.layer_params))
    new = net.read_net(definition, parameters, data, model.run_seed, model.get_overrides())
    require_memory(new)
    has_cases = isinstance(provider, DataProvider)  # a summary may have only their shape
    sample = partial(first_training_cases, model) if has_cases else None
    taken, notices = _taken_weights(model, new, provider) if settings.init_from else ({}, [])
    state = net.initial_state(new, model.run_seed, model.load_checkpoint, sample, taken)
    if settings.layer_def == example.DEFAULTS["layer_def"] and model.data_path == example.DEFAULTS["data_path"]:
        model.notify(
            Notice(
                f"Using the built-in example: {example.DESCRIPTION}.\n"
                "For your own, give --data-path, --layer-def and --layer-params."
            )
        )
    for notice in [Notice("\n".join(new.log_lines)), *notices]:
        model.notify(notice)
    return new, state


def _taken_weights(model: "ConvNet", new: Net, provider: DataProvider) -> tuple[State, list[Notice]]:
    checkpoint = model.load_once(model.settings.init_from)
    source, (trained, state) = source_of(checkpoint), stored_net(checkpoint)
    theirs, ours = own_data.record_of(checkpoint), provider.describe_preprocessing()
    transfer = match_layers(new, trained, net.for_testing(trained, state), fine_tuning.has_same_labels(theirs, ours))
    fine_tuning.require_common_layers(transfer, source)
    if not (model.settings.normalization or model.settings.was_chosen("scalar_mean")):
        model.dp_params[TRAINED_ON] = fine_tuning.inherited_mean(theirs, ours)
    return transfer.taken, [Notice("\n".join(fine_tuning.transfer_lines(transfer, source)))]


def _resumed_net(model: "ConvNet", checkpoint: Checkpoint, data: DataSpec) -> tuple[Net, State]:
    saved, state = stored_net(checkpoint)
    stored = checkpoint.get("stored_values", {})
    if is_newly_named(model, "init_from"):
        raise OptionException(
            f"--init-from starts a new run, but this command resumes {source_of(checkpoint)}, which has its own "
            "weights. Leave it out, or start the new run without --load-file and in a new --save-file folder."
        )
    parameters = _parameter_file(model)
    earlier = net.overrides_from(stored.get("cfg_overrides") or {})
    overrides = [replace(override, is_stored=override in earlier) for override in model.get_overrides()]
    restore = partial(net.restore_net, saved.describe(), parameters, data, source_of(checkpoint), overrides)
    if edits := _definition_edits(model, saved, parameters, overrides):
        if not all(override.is_stored for override in overrides):
            restore()  # if a new --set is the cause, this names it
        raise OptionException(
            f"{_cfg_path(model.settings, model.settings.layer_def)} is not the net of {source_of(checkpoint)}, which "
            f"this command resumes: {listed(edits, 3)}. To train the new net, give a new --save-file folder and no "
            "--load-file; --init-from takes the weights that still fit. To go on with the old, leave out --layer-def."
        )
    resumed = restore()

    epochs_done = 0.0 if model.test_only else model.get_num_batches_done() / len(model.train_batch_range)
    lengths = stored.get("num_epochs") or model.num_epochs, model.num_epochs
    for change in net.parameter_changes(saved, resumed, *(min(epochs_done / epochs, 1.0) for epochs in lengths)):
        model.notify(Notice(str(change)))
    return resumed, net.arrange_state(resumed, state)


def _definition_edits(model: "ConvNet", saved: Net, parameters: Path | None, overrides: list[Override]) -> list[str]:
    """How the layer file differs from the stored net, if this command names one. The run's own may be gone."""
    settings = model.settings
    if not settings.is_given_now("layer_def"):
        return []
    path = _cfg_path(settings, settings.layer_def)
    if not (path.is_file() or is_newly_named(model, "layer_def")):
        return []
    if parameters is None:
        raise OptionException(
            f"{path} can be held against the checkpoint's net only with its parameter file. "
            "Name that with --layer-params, or leave out --layer-def: a resume needs neither."
        )
    written = net.read_net(path, parameters, saved.data, model.run_seed, overrides)
    changes = bool(settings.conv_to_local), bool(settings.unshare_weights)
    return list(definition_edits(saved, written, is_imported(model.load_dic), *changes))


def _parameter_file(model: "ConvNet") -> Path | None:
    """None if the run's own file is gone. One that is newly named must exist, or a typo would go unnoticed."""
    settings = model.settings
    if not settings.layer_params:  # an imported model names none
        return None
    path = _cfg_path(settings, settings.layer_params)
    if path.is_file() or any(is_newly_named(model, name) for name in ("layer_params", "layer_path")):
        return path
    model.notify(Notice(f"{path} is gone, so the checkpoint's hyper-parameters are used."))
    return None


def is_newly_named(model: "ConvNet", name: str) -> bool:
    option, stored = model.op.builtin(name), (model.load_dic or {}).get("stored_values", {})
    return bool(option and option.value_given and not option.inherited and option.value != stored.get(option.name))


def files_read(model: "ConvNet") -> list[Path]:
    """A resume reads no definition file."""
    settings = model.settings
    names = [settings.layer_params] if model.load_dic else [settings.layer_def, settings.layer_params]
    others = settings.scheme_file, settings.visualizer_class.rpartition(":")[0]
    return [_cfg_path(settings, name) for name in names if name] + [expand_home(name) for name in others if name]


def _cfg_path(settings: Settings, name: str) -> Path:
    return expand_home(settings.layer_path) / expand_home(name)


def _data_spec(provider: DataProvider) -> DataSpec:
    """A provider is asked only about the matrices that the net reads, as the net comes to them."""
    shapes: dict[int, Shape] = {}

    def look_up(matrix: int) -> int:
        width = provider.get_data_dims(idx=matrix)
        if shape := provider.get_data_shape(idx=matrix):
            shapes[matrix] = Shape(*shape)
        return width

    return DataSpec(look_up, shapes, _class_count(provider), getattr(provider, "label_task", None))


def _class_count(provider: DataProvider) -> int | None:
    try:
        return int(provider.get_num_classes()) if hasattr(provider, "get_num_classes") else None
    except DataProviderException:  # a net can do without the names of its classes
        return None
