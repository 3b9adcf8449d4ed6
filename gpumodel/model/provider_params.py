"""Turns the options into `dp_params`, and sees that a provider applies them."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any

from gpumodel.checkpoint import Checkpoint
from gpumodel.inference import TrainedNet
from gpumodel.model.fine_tuning import DonorLoader, load_donor
from gpumodel.model.options import Settings
from gpumodel.net import dialect_of
from gpumodel.options import OptionException
from providers.augmentation import Augmentation, Averaging
from providers.normalisation import MEASURED, UNSCALED, Normalisation
from providers.pictures import PictureProvider
from providers.preprocessing import RENUMBER, TRAINED_ON

PLAIN_OPTIONS = (
    "multiview_test",
    "crop_border",
    "inner_size",
    "scalar_mean",
    "color_noise",
    "minibatch_size",
    "threads",
)
MOST_JITTER = 1, 1, 1, 0.5

_IF_NOT_APPLIED = {
    "normalisation": ("--normalize", "start a run with --normalize none, so that none is taken from --init-from"),
    "augmentation": ("The augmentation", "leave out its options"),
    "test_views": ("--tta", "give --tta off"),
}


def provider_params(
    settings: Settings, load_dic: Checkpoint | None = None, load: DonorLoader = load_donor
) -> dict[str, Any]:
    """The `dp_params` that follow from the options and from the run that is resumed. `load` reads --init-from."""
    params = {name: getattr(settings, name) for name in PLAIN_OPTIONS} | {"dialect": _data_dialect(settings, load_dic)}
    if load_dic:  # features go with the data's own labels
        params |= {TRAINED_ON: TrainedNet(load_dic).recorded, RENUMBER: not settings.write_features}
    augmentation, tta = _augmentation(settings), _test_views(settings)
    entries = {
        "augmentation": augmentation if augmentation != Augmentation() else None,
        "test_views": tta if tta != "off" else None,
        "normalisation": _normalisation(settings, load_dic, load),
    }
    return params | {key: value for key, value in entries.items() if value}


def _data_dialect(settings: Settings, checkpoint: Checkpoint | None) -> int:
    """Which version's `cifar` provider is meant."""
    if checkpoint:
        return TrainedNet(checkpoint).data_dialect
    if settings.was_chosen("inner_size") or settings.was_chosen("scalar_mean"):
        return 2
    return dialect_of(settings.cfg_path(settings.layer_def))


def require_applied(asked: Collection[str], provider: object, train: bool) -> None:
    """Refuses a provider whose batch has passed over an option. `asked` are the keys that `provider_params` gave."""
    due = ["normalisation", "augmentation" if train else "test_views"]
    if not isinstance(provider, PictureProvider):  # no need to wait for the first test
        due.append("test_views")
    for key in due:
        if key in asked and not getattr(provider, "has_applied_options", False):
            title, cure = _IF_NOT_APPLIED[key]
            raise OptionException(
                f"{title} is applied by the built-in image providers, but this batch of {type(provider).__name__} did "
                f"not come from their get_next_batch. If the provider is yours, have it call that; otherwise {cure}."
            )


def averaging_for(settings: Settings, provider: Any) -> Averaging:
    """How to average the views that the test provider serves."""
    if not settings.multiview_test:
        return Averaging.of_tta(_test_views(settings))
    if not (views := getattr(provider, "num_views", 0)):
        raise OptionException(
            f"--multiview-test: the provider {provider.dp_type} serves one view of each case. "
            "It takes a run that crops: one with --inner-size, or the provider cifar-cropped or image. "
            "For whole images, use --tta."
        )
    return Averaging.of_crops(views)


def _test_views(settings: Settings) -> str:
    """The value of --tta that counts. The run's stored one gives way to a mode that is asked for now."""
    is_new = settings.is_given_now("test_views")
    if settings.multiview_test and is_new and settings.test_views != "off":
        raise OptionException("--tta and --multiview-test each choose the views of a test. Give one of them.")
    return "off" if settings.multiview_test or (settings.write_features and not is_new) else settings.test_views


def _augmentation(settings: Settings) -> Augmentation:
    values = {field.name: getattr(settings, f"augment_{field.name}") for field in fields(Augmentation)}
    values["color_jitter"] = _jitter(values["color_jitter"])
    if not values["shift"]:
        del values["shift_padding"]
    if settings.check_grads:  # its reference reads one label for each case
        del values["mixup"], values["cutmix"]
    return Augmentation(**values)


def _jitter(given: list[float]) -> tuple[float, ...]:
    strengths = (*given * 3, 0) if len(given) == 1 else (*given, 0, 0, 0, 0)[: max(len(given), 4)]
    if len(strengths) > 4 or not all(0 <= value <= most for value, most in zip(strengths, MOST_JITTER, strict=True)):
        raise OptionException(
            f"--color-jitter {','.join(f'{value:g}' for value in given)}: give the brightness, contrast and "
            "saturation, each from 0 to 1, and the hue, from 0 to 0.5; or one number for the first three."
        )
    return strengths if any(strengths) else ()


def _normalisation(settings: Settings, load_dic: Checkpoint | None, load: DonorLoader) -> Normalisation | str | None:
    """What --normalize asks for. A resumed run has its numbers, so that they are never measured on other data."""
    text = settings.normalization
    if load_dic:
        recorded = TrainedNet(load_dic).recorded.normalisation
        if not recorded and text not in ("", "none"):
            raise OptionException("--normalize cannot be changed, and this run was trained without it. Leave it out.")
        return recorded
    if not text:
        return load(settings.init_from).recorded.normalisation if settings.init_from else None
    if text == "none":  # for an imported net that takes its own values, it means what it does to `gpumodel import`
        return UNSCALED if settings.init_from and load(settings.init_from).recorded.served_as_stored else None
    return text if text == MEASURED else Normalisation.parse(text)
