"""Prepares a run folder for masks or target pictures: the data, the net, and the options that train it."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpumodel.errors import UserError
from gpumodel.example.starter import Starter
from gpumodel.experiments.pixelwise import DEFAULT_ENCODER, nets
from gpumodel.experiments.transfer import SCRATCH, run
from gpumodel.experiments.transfer.backbone import Backbone, forward_flops
from gpumodel.experiments.transfer.photos import Preparation, content_digest
from gpumodel.experiments.transfer.pretrained import find_weights
from gpumodel.experiments.transfer.recipe import Budget, rate_for, scaling_options
from gpumodel.inference import TrainedNet
from gpumodel.inference.preprocessor import served_shape
from gpumodel.model.fine_tuning import load_donor
from gpumodel.model.options import Settings
from gpumodel.net import DataSpec, Shape, overrides_from, read_net
from gpumodel.observers.brief import wrapped
from gpumodel.options import OptionsParser
from providers import BATCH_META_FILE
from providers.datasets.parallel import map_items
from providers.datasets.splitting import TRAIN
from providers.datasets.writer import new_batch_folder, save_meta
from providers.folder import Meta, read_meta
from providers.normalisation import MEASURED, WHITE
from providers.pixelwise.making import Asked, make_patch_folder
from providers.pixelwise.marks import Source
from providers.pixelwise.pairing import Pairs, list_pictures, pair_files
from providers.pixelwise.provider import PATCH_KEY
from providers.pixelwise.task import DENOISE, KINDS, MASKS, PICTURES, PIXELWISE, USUAL_NOISE, PixelTask
from providers.sides import as_size, parse_sides

# A run's work, in the nominal seconds of `Budget`. A U-Net's 3x3 filters are several times as fast as its estimate.
_SECONDS = 720
_LEAST_EPOCHS, _MOST_STEPS, _TESTS = 3, 2000, 8
_ENCODER_RATE = 0.01  # as a share of its weights' scale
# Targets are scaled as their inputs are. By measured deviations, a nearly flat channel would outweigh the others.
_EVEN_SCALE = "0.5/0.25"
_LEAST_CROP_AREA, _JITTER = 0.6, 0.2


@dataclass(frozen=True)
class PixelRequest:
    kind: str
    pairs: Pairs
    folders: list[Path]  # of the pictures, and then of their targets; arrays have none
    asked: Asked = field(default_factory=Asked)
    model: str | None = None
    model_digest: str | None = None  # stands for `model` in the record, if that is a temporary file


def kind_asked(has_masks: bool, has_targets: bool, task: str | None, asked: Asked, photos: Preparation) -> str | None:
    """What is to be learnt for each pixel, if anything. Refuses the options that are for something else."""
    said = {"--masks": has_masks and MASKS, "--targets": has_targets and PICTURES, f"--task {task}": task}
    said["--noise"] = asked.noise is not None and DENOISE
    if len(kinds := {kind for kind in said.values() if kind}) > 1:
        raise UserError(f"{' and '.join(filter(said.get, said))} ask for different nets. Give one of them.")
    for name in "shrink", "mask_values", "ignore", "class_names":
        if getattr(asked, name) is not None and not has_masks:
            raise UserError(
                f"--{name.replace('_', '-')} is for masks. Name their folder with --masks, or leave it out."
            )
    kind = next(iter(kinds & set(KINDS)), None)
    for name in sorted(photos.given().keys() - {"task", *vars(asked)}) if kind else ():
        raise UserError(f"--{name.replace('_', '-')} is for pictures with labels. Leave it out.")
    return kind


def request_for_files(kind: str, folder: Path, targets: Path | None, asked: Asked, model: str | None) -> PixelRequest:
    pairs = pair_files(folder, targets, "mask" if kind == MASKS else "target") if targets else list_pictures(folder)
    return PixelRequest(kind, pairs, list(filter(None, [folder, targets])), asked, model)


@contextmanager
def prepared_pixel_run(
    request: PixelRequest, op: OptionsParser, say: Callable[[str], object], warn: Callable[[str], None]
) -> Iterator[None]:
    """Completes parsed options as `prepared_run` does."""
    is_usual = request.kind == MASKS and not op.options["layer_def"].value_given
    source = request.folders[0] if request.folders else None
    model = run.first_weights(request.model, source, op, DEFAULT_ENCODER if is_usual else SCRATCH)
    asked = (
        replace(request.asked, noise=request.asked.noise or USUAL_NOISE) if request.kind == DENOISE else request.asked
    )
    given = {name: str(value) for name, value in vars(asked).items() if value is not None}
    start = {"data": _digest(request.pairs), "model": request.model_digest or model, "task": request.kind, **given}

    with run.run_folder(request.folders, start, None if request.model_digest else model, op) as folder:
        op.set_value("data_path", str(data := folder / run.DATA_FOLDER))
        if run.is_to_begin(folder, request.pairs.title, op):
            donor = None
            if model != SCRATCH:
                op.set_value("init_from", str(weights := find_weights(model, folder / run.BACKBONE_FOLDER, say)))
                donor = load_donor(str(weights))
            if not (data / BATCH_META_FILE).exists():
                with new_batch_folder(data) as staging:
                    meta = make_patch_folder(request.pairs, request.kind, asked, _channels(donor), staging, warn)
                    save_meta(staging, meta)
            run.set_ranges(data, op)
            meta = read_meta(data)
            task = PixelTask.from_description(meta[PIXELWISE])
            patch = Shape(task.pictures.channels, *as_size(parse_sides(Settings(op).inner_size or meta[PATCH_KEY])))
            run.apply_starter(_starter(task, patch, donor, model, op), folder, op)
            run.apply_options(_length(task, patch, meta, op), op)
            for line in _choices(task, meta):
                say(wrapped(line))
        yield


def _digest(pairs: Pairs) -> str:
    """Of the pictures' and the targets' content and parts, wherever they lie."""
    whole = hashlib.sha256(ascii([pair.part for pair in pairs.found]).encode())
    sources = [source for pair in pairs.found for source in (pair.picture, pair.target) if source is not None]
    for digest in map_items(_source_digest, sources):
        whole.update(digest)
    return whole.hexdigest()


def _source_digest(source: Source) -> bytes:
    if isinstance(source, Path):
        return content_digest(source)
    return hashlib.sha256(ascii(source.shape).encode() + np.ascontiguousarray(source).tobytes()).digest()


def _channels(donor: TrainedNet | None) -> int | None:
    """Those that the pictures must have. A classifier of colour takes grey pictures too."""
    channels = served_shape(donor.net, 0).channels if donor else None
    return channels if donor and (donor.recorded.pixelwise or channels == 1) else None


def _starter(task: PixelTask, patch: Shape, donor: TrainedNet | None, title: str, op: OptionsParser) -> Starter:
    options: dict[str, str | int] = {"--mini": 8 if task.kind == MASKS else 16}
    if task.kind == MASKS:
        options |= {
            "--resized-crop": str(_LEAST_CROP_AREA),
            "--shift": min(patch.height, patch.width) // 16,
            "--color-jitter": str(_JITTER),
        }
    if not donor:
        body = nets.new_body(task)
        options["--normalize"] = MEASURED if task.kind == MASKS else _EVEN_SCALE
    elif op.options["layer_def"].value_given:
        body = nets.new_body(task)  # which is not written
    elif donor.recorded.pixelwise:
        body = nets.body_of(donor, title)
    else:
        backbone = Backbone(donor, title)
        options |= scaling_options(backbone, patch.channels, True, bool(Settings(op).normalization))
        body = nets.body_on(backbone, task, patch, rate_for(backbone, _ENCODER_RATE))
    return Starter(*nets.layer_files(body, task), options)


def _length(task: PixelTask, patch: Shape, meta: Meta, op: OptionsParser) -> dict[str, str | int]:
    """The epochs that the device can afford with this net, and a few tests among them."""
    settings = Settings(op)
    shapes = {0: patch, 1: replace(patch, channels=1 if task.kind == MASKS else task.outputs)}
    data = DataSpec({matrix: shape.size for matrix, shape in shapes.items()}, shapes)
    files = settings.cfg_path(settings.layer_def), settings.cfg_path(settings.layer_params)
    flops = forward_flops(read_net(*files, data, 0, overrides_from(settings.cfg_overrides)))
    patches = sum(meta["parts"][TRAIN].values())
    affordable = Budget.of(settings.device, settings.threads).epochs_in(_SECONDS, flops, patches)
    epochs = max(round(min(affordable, _MOST_STEPS * settings.minibatch_size / patches)), _LEAST_EPOCHS)
    planned = op.get_value("num_epochs") if op.options["num_epochs"].value_given else epochs
    between = math.ceil(planned / _TESTS)
    return {"--epochs": epochs, "--test-freq": between * len(op.get_value("train_batch_range"))}


def _choices(task: PixelTask, meta: Meta) -> Iterator[str]:
    """What was decided from the data, for the log."""
    if task.reading:
        yield task.reading.explanation()
    if task.shrink > 1:
        yield f"The net sees the pictures at 1/{task.shrink} of their sides; --shrink 1 would keep them as they are."
    if task.kind == MASKS and not meta["turn"]:
        kept = "turned" if meta["mirror"] else "mirrored or turned"
        yield f"A class keeps to one side of the pictures, so by default patches are not {kept}."
    if task.kind == DENOISE:
        yield f"The net learns to remove Gaussian noise with a deviation of {task.noise:g} of {WHITE} (--noise)."
