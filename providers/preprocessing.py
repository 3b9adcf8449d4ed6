"""The record of what a provider does to its data. A checkpoint keeps it, so that the net can be used without data."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.arrays import as_numbers
from providers.classes import ClassMismatch, class_places, some_names
from providers.folder import Meta
from providers.normalisation import Normalisation
from providers.pixelwise.task import PIXELWISE, PixelTask
from providers.recipe import Recipe
from providers.tasks import CLASSES, CONTENTS, PLACES, REGRESSION, stated_task, target_scaling, task_of

# In `dp_params`: the checkpoint's `Preprocessing`, and whether classes are to take the net's numbers.
TRAINED_ON, RENUMBER = "trained_on", "renumber_classes"

VERSIONS = PLAIN_VERSION, NORMALISED_VERSION = 1, 2  # a reader of version 1 would not divide by the deviations

_WHOLE_IMAGE_FITS = {"pad", "squash"}  # the others cut the same centre


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """What a provider left unsaid is None. A case is `crop - mean + offset`, or if normalised `(crop - mean) / std`."""

    class_names: Sequence[str] = ()
    task: str | None = None
    target_mean: Sequence[float] | None = None  # a regression learns `(target - mean) / std`
    target_std: Sequence[float] | None = None

    stored_shape: Sequence[int] | None = None  # channels, height and width
    crop_shape: Sequence[int] | None = None
    mean: NDArray[Any] | None = None  # of the crop's shape
    offset: float | None = None
    normalisation: Normalisation | None = None
    pixel_type: str | None = None  # uint8 or float32
    recipe: Recipe | None = None  # from an image file to the stored shape
    views: int | None = None  # crops in a multiview test: 9 in a grid, 10 with mirror images, or 0
    pixelwise: PixelTask | None = None  # the cases are then patches of larger pictures

    data_mean: NDArray[Any] | None = None  # the meta's, for a provider that applies it in its own way
    served_as_stored: bool | None = None
    cutting: Mapping[str, Any] | None = None  # how sequences are cut into cases: the fields of `Cutting`

    @classmethod
    def of_meta(cls, meta: Meta) -> "Preprocessing":
        """What a batch folder's meta says, whichever provider serves it."""
        record = cls([str(name) for name in meta.get("label_names", [])], stated_task(meta))
        if (mean := as_numbers(meta.get("data_mean"))) is not None:
            record = replace(record, data_mean=mean.astype(np.float64 if mean.dtype == np.float64 else np.float32))
        if record.task == REGRESSION and record.class_names:
            mean, std = target_scaling(meta)
            record = replace(record, target_mean=mean.tolist(), target_std=std.tolist())
        return record

    @classmethod
    def of_pretrained(cls, recipe: Recipe, normalisation: Normalisation) -> "Preprocessing":
        """For a classifier that was trained elsewhere, and so has no provider to describe it."""
        shape = [recipe.channels, recipe.height, recipe.width]
        return cls(
            task=CLASSES,
            stored_shape=shape,
            crop_shape=shape,
            mean=normalisation.mean_image(recipe.height, recipe.width),
            offset=0.0,
            normalisation=normalisation,
            pixel_type="uint8",
            recipe=recipe,
            views=0,
        )

    # The stored form, which is also what `describe_preprocessing` gives. A user's provider may add keys of its own.

    def describe(self) -> dict[str, Any]:
        entries = vars(self) | {
            "version": NORMALISED_VERSION if self.normalisation else PLAIN_VERSION,
            "class_names": list(self.class_names),
            "normalisation": self.normalisation and self.normalisation.describe(),
            "recipe": self.recipe and self.recipe.describe(),
            PIXELWISE: self.pixelwise and self.pixelwise.describe(),
        }
        return {key: value for key, value in entries.items() if value is not None}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Preprocessing":
        entries = {key: value for key, value in description.items() if key in cls.__dataclass_fields__}
        entries |= {key: as_numbers(entries.get(key)) for key in ("mean", "data_mean")}
        recipe, normalisation = entries.get("recipe"), entries.get("normalisation")
        entries["task"] = stated_task(entries)
        entries["recipe"] = Recipe.from_description(recipe) if recipe and isinstance(recipe, dict) else None
        entries["normalisation"] = None if normalisation is None else Normalisation.from_description(normalisation)
        if PIXELWISE in entries:
            entries[PIXELWISE] = PixelTask.from_description(entries[PIXELWISE])
        return cls(**entries)

    # Other data for the net that was trained on this

    def impose_on(self, meta: Meta, may_renumber: bool) -> Meta:
        """Gives the meta with this record's mean, classes and targets' scaling. What cannot be matched stays."""
        changes: Meta = {}
        own_mean = as_numbers(meta.get("data_mean"))
        if self.data_mean is not None and own_mean is not None and own_mean.size == self.data_mean.size:
            changes["data_mean"] = self.data_mean.reshape(own_mean.shape).copy()
        names, known = [str(name) for name in meta.get("label_names", [])], list(self.class_names)
        task = task_of(meta)
        # Classes may be missing, but a label or a target that the data lacks would count as absent or 0.
        is_alike = names and known and self.task in (None, task) and (task == CLASSES or len(names) == len(known))
        if is_alike and may_renumber and names != known:
            with suppress(ClassMismatch):
                changes |= {PLACES: class_places(names, known), "label_names": known}
        if is_alike and self.target_mean is not None and changes.get("label_names", names) == known:
            changes |= {"target_mean": self.target_mean, "target_std": self.target_std}
        return meta | changes

    def label_difference(self, served: "Preprocessing") -> str | None:
        """Says why the labels that a provider serves mean something else to the net, if they do."""
        if self.task and served.task and self.task != served.task:
            return f"has {CONTENTS[served.task]}, where the net learnt {CONTENTS[self.task]}"
        names, known = served.class_names, self.class_names
        if not (names and known):
            return None
        try:
            places = class_places(names, known)
        except ClassMismatch as mismatch:
            return f"{mismatch}. The net's are {some_names(known)}"
        if places == list(range(len(names) if served.task in (None, CLASSES) else len(known))):
            return None
        return f"has {some_names(names)}, and its provider cannot serve those as the net's {some_names(known)}"

    def image_difference(self, served: "Preprocessing") -> str | None:
        """Says how the images that a provider serves were made otherwise, if they were."""
        before, now = list(self.crop_shape or ()), list(served.crop_shape or ())
        if before and now and before != now and math.prod(before) == math.prod(now):  # the net refuses other sizes
            return f"has cases of {'x'.join(map(str, now))}, where the net read {'x'.join(map(str, before))}"
        own, other = self.recipe, served.recipe
        if not (own and other):
            return None
        if own.fit != other.fit and {own.fit, other.fit} & _WHOLE_IMAGE_FITS:
            return f"was made with --fit {other.fit}, and the run's with --fit {own.fit}"
        if own.levels and other.levels and own.levels != other.levels:
            return f"took the levels {other.levels} of its files for black and white, and the run's took {own.levels}"
        return None

    def has_same_labels(self, served: "Preprocessing") -> bool:
        """What either leaves unsaid counts as the same."""
        pairs = (self.task, served.task), (self.class_names, served.class_names)
        return all(own == other for own, other in pairs if own and other)

    def mean_for(self, served: "Preprocessing") -> "Preprocessing":
        """Gives only this mean, fitted to the served images. Only 8-bit pixels are known to be on one scale."""
        mean, shape = self.mean, tuple(served.crop_shape or ())
        are_pixels = all(record.pixel_type == "uint8" and not record.normalisation for record in (self, served))
        if not are_pixels or mean is None or mean.shape[:1] != shape[:1]:
            return Preprocessing()
        fitted = mean if mean.shape == shape else np.broadcast_to(mean.mean(axis=(1, 2), keepdims=True), shape)
        return Preprocessing(mean=fitted, offset=self.offset)
