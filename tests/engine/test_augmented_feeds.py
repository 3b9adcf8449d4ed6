"""Each thing that a device does to a crop, held against NumPy's and Pillow's own padding and resizing."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from gpumodel.engine import EngineError
from gpumodel.net import Shape
from providers import DataProviderException, conform
from tests.engine.pixel_feeds import CASES, pixel_batch, reader
from tests.helpers.backends import each_device, each_kernel_set, features

STEPS = ["zeros", "reflect", "sizes", "colours", "tint", "scale", "cutouts", "blends"]
SHAPES = [Shape(1, 5, 19), Shape(3, 13, 10), Shape(5, 3, 2)]


def random_boxes(random, shape):
    corners = random.integers([shape.height + 1, shape.width + 1], size=(CASES, 2, 2))
    return np.sort(corners, axis=1).reshape(CASES, 4).astype(np.int32)


def augmented(shape, steps):
    """Crops reach as far beyond the image as they may."""
    random, batch, channels = np.random.default_rng(2), pixel_batch(shape), shape.channels
    stored = np.array(batch.pixels.shape[1:3])
    border = next((step for step in steps if step in ("zeros", "reflect")), "none")
    reach = (stored - 1) * (border != "none")
    fields = {
        "sizes": random.integers(1, stored + reach + 1, (CASES, 2), np.int32),
        "colours": (random.normal(0.3, 0.5, (CASES, channels, channels + 1)) * [*[1] * channels, 50]).astype("f"),
        "tint": random.normal(0, 9, (CASES, channels)).astype("f"),
        "scale": random.uniform(0.5, 2, channels).astype("f"),
        "cutouts": random_boxes(random, shape),
        "blends": np.hstack([random.integers(CASES, size=(CASES, 2), dtype=np.int32), random_boxes(random, shape)]),
    }
    fields = {name: value for name, value in fields.items() if name in steps}
    if "blends" in steps:
        fields["opacities"] = random.uniform(size=CASES).astype("f")
    last = np.broadcast_to(stored + reach - fields.get("sizes", (shape.height, shape.width)), (CASES, 2))
    batch.placements[:, 1:3] = [-reach, last[1], *random.integers(-reach, last[2:] + 1)]
    return replace(batch, border=border, **fields)


def expected_crop(batch, n):
    height, width, _ = batch.mean.shape
    image, top, left, mirrored = batch.placements[n]
    down, across = batch.pixels.shape[1] - 1, batch.pixels.shape[2] - 1
    mode = "reflect" if batch.border == "reflect" else "constant"
    padded = np.pad(batch.pixels[image].astype(float), [(down, down), (across, across), (0, 0)], mode)
    rows, columns = (height, width) if batch.sizes is None else batch.sizes[n]
    crop = padded[top + down :, left + across :][:rows, :columns]
    if batch.sizes is not None:  # unlike `resize`, `transform` doesn't widen its filter when it shrinks
        pillow = pytest.importorskip("PIL.Image")
        planes = (pillow.fromarray(plane.astype("f")) for plane in crop.transpose(2, 0, 1))
        how = pillow.Transform.EXTENT, (0, 0, columns, rows), pillow.Resampling.BILINEAR
        crop = np.dstack([plane.transform((width, height), *how) for plane in planes])
    crop = crop[:, ::-1] if mirrored else crop
    if batch.colours is not None:
        crop = np.clip(np.dstack([crop, np.ones((height, width))]) @ batch.colours[n].T, 0, 255)
    crop = (crop - batch.mean + (0 if batch.tint is None else batch.tint[n])) * batch.scale
    if batch.cutouts is not None:
        top, left, bottom, right = batch.cutouts[n]
        crop[top:bottom, left:right] = 0
    return crop


def expected(batch):
    """(cases, dims)"""
    cases = [expected_crop(batch, n) for n in range(CASES)]
    if batch.blends is not None:
        crops, cases = cases, []
        for (own, other, top, left, bottom, right), opacity in zip(batch.blends, batch.opacities, strict=True):
            box = np.s_[top:bottom, left:right]
            cases.append(crops[own].copy())
            cases[-1][box] = (1 - opacity) * crops[own][box] + opacity * crops[other][box]
    return np.array([case.transpose(2, 0, 1).ravel() for case in cases])


def batches(shape):
    """Each step alone, each pair, and all."""
    choices = [*([step] for step in STEPS), *itertools.combinations(STEPS, 2), STEPS, STEPS[1:]]
    return [(steps, augmented(shape, steps)) for steps in choices]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_to_matrix_and_select(shape):
    chosen = np.array([7, 0, 7, 22])
    for steps, batch in batches(shape):
        checked = conform([batch], {0: shape.size}, "x")[0]
        np.testing.assert_allclose(checked.to_matrix().T, expected(batch), atol=2e-3, err_msg=str(steps))
        np.testing.assert_array_equal(checked.select(chosen).to_matrix(), checked.to_matrix()[:, chosen])


@each_kernel_set
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_device_gives_the_values_of_to_matrix(backend, shape):
    order = np.random.default_rng(0).permutation(CASES)
    engines = [reader(backend, shape, known=known) for known in (True, False)]
    for steps, batch in batches(shape):
        for engine in engines:
            got = features(engine, [batch], "data", order=order)
            np.testing.assert_allclose(got, batch.to_matrix().T[order], atol=5e-3, err_msg=str(steps))
    few = batch.select(order[:3])  # of blends, which leaves more crops than cases
    np.testing.assert_array_equal(features(engine, [few], "data"), got[:3])


def damaged(name, column, value):
    batch = augmented(SHAPES[1], STEPS[1:])
    getattr(batch, name)[-1, column] = value
    return batch


@each_device
@pytest.mark.parametrize(
    ("batch", "natively", "in_words"),
    [
        (damaged("placements", 1, -15), "outside its image", r"case 22: the placement .* between \[0, -14, -12, 0\]"),
        (damaged("placements", 2, 25), "outside its image", "case 22: the placement"),
        (damaged("sizes", 0, 0), "outside its image", "case 22: the size"),
        (damaged("sizes", 1, 2**31 - 1), "outside its image", "case 22: the size"),
        (damaged("cutouts", 0, -1), "outside its crop", "case 22: the box"),
        (damaged("cutouts", 3, 11), "outside its crop", "case 22: the box"),
        (damaged("blends", 1, CASES), "a case has no crop", "case 22: the blend's crops"),
        (damaged("blends", 0, -1), "a case has no crop", "case 22: the blend's crops"),
        (damaged("blends", 4, 14), "outside its crop", "case 22: the box"),
        (replace(augmented(SHAPES[1], ["reflect"]), border="none"), "outside its image", "the placement"),
        (replace(pixel_batch(SHAPES[1]), border="wrap"), "one of the borders", "one of the borders"),
        (replace(pixel_batch(SHAPES[1]), cutouts=np.zeros((2, 4))), "cutouts of shape", "cutouts of shape"),
        (replace(augmented(SHAPES[1], ["blends"]), opacities=None), "or neither", "or neither"),
    ],
)
def test_what_would_read_stray_memory_is_refused(backend, batch, natively, in_words):
    with pytest.raises(EngineError, match=natively):
        features(reader(backend, SHAPES[1]), [batch], "data")
    with pytest.raises(DataProviderException, match=in_words):
        conform([batch], {0: SHAPES[1].size}, "x")
