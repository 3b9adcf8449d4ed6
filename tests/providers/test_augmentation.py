"""What each option makes of a provider's images."""

import colorsys

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from providers import DataProviderException, PixelBatch, jpeg
from providers.augmentation import Augmentation, Averaging, colour_maps
from providers.normalisation import Normalisation
from providers.preprocessing import Preprocessing
from tests.helpers.batch_folders import decoded, dump, encode, image_folder, labels_of, provider

CASES, SHAPE = 300, (3, 8, 8)
UNCHANGED = Normalisation((0.0,), (1.0,))
EVERYTHING = Augmentation("alternate", 2, "reflect", 0.3, (0.3, 0.3, 0.3, 0.1), 3, 0.4, 1.0)


class Folder:
    def __init__(self, path, name):
        self.path, self.name = path, name
        self.images = image_folder(path, SHAPE, CASES, batches=1, num_vis=192)[0][1].astype(np.float32)
        if name == "image":
            files = [encode(image.transpose(1, 2, 0).astype(np.uint8), "PNG") for image in self.images]
            dump(path / "data_batch_1", {"data": files, "labels": [[label] for label in labels_of(CASES)]})

    def provider(self, **params):
        return provider(self.path, self.name, **{"crop_border": 0, "mirror": 0, "normalisation": UNCHANGED} | params)

    def served(self, epoch=1, **settings):
        """The images as (cases, *SHAPE), and all the matrices."""
        matrices = self.provider(epoch=epoch, augmentation=Augmentation(**settings)).get_next_device_batch()[2]
        return matrices[0].to_matrix().T.reshape(-1, *SHAPE), matrices


@pytest.fixture(params=["cifar", "cifar-cropped", "image"])
def folder(request, tmp_path):
    return Folder(tmp_path, request.param)


def matches(served, candidates):
    """For each image, the key of the one candidate that it equals."""
    same = np.array([(served == images).all(axis=(1, 2, 3)) for images in candidates.values()])
    assert (same.sum(axis=0) == 1).all()
    return np.array(list(candidates))[same.argmax(axis=0)]


def padded(images, size, mode):
    return np.pad(images, [(0, 0), (0, 0), (size, size), (size, size)], mode)


@pytest.mark.parametrize(("padding", "mode"), [("zeros", "constant"), ("reflect", "reflect")])
def test_shifts_are_all_the_crops_of_the_padded_image(folder, padding, mode):
    wide = padded(folder.images, 2, mode)
    crops = {(top, left): wide[..., top : top + 8, left : left + 8] for top in range(5) for left in range(5)}
    found = matches(folder.served(shift=2, shift_padding=padding)[0], crops)
    assert set(map(tuple, found)) == set(crops)


def test_flips(folder):
    def flips(flip, epoch):
        return matches(folder.served(epoch, flip=flip)[0], {0: folder.images, 1: folder.images[..., ::-1]})

    assert 0.4 < flips("on", 1).mean() < 0.6 and 0.4 < (flips("on", 1) == flips("on", 2)).mean() < 0.6
    first, second, third = (flips("alternate", epoch) for epoch in (1, 2, 3))
    assert 0.4 < first.mean() < 0.6 and (first != second).all() and (first == third).all()
    unflipped = folder.provider(mirror=1, augmentation=Augmentation("off")).get_next_batch()[2][0]
    np.testing.assert_array_equal(unflipped.T.reshape(-1, *SHAPE), folder.images)


def test_cutout_blanks_a_square_round_any_pixel(folder):
    candidates = {}
    for y, x in np.ndindex(8, 8):
        candidates[y, x] = folder.images.copy()
        candidates[y, x][..., max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = 0
    assert len(np.unique(matches(folder.served(cutout=3)[0], candidates), axis=0)) > 60


def test_resized_crops_are_pillows(folder):
    served, (batch, *_) = folder.served(resized_crop=0.25)
    for got, image, (_, top, left, _), (height, width) in zip(served, folder.images, batch.placements, batch.sizes):  # noqa: B905
        plane = Image.fromarray(image[1, top : top + height, left : left + width].copy())
        np.testing.assert_allclose(got[1], plane.resize((8, 8), Image.Resampling.BILINEAR), atol=1e-3)


def test_resized_crops_have_the_stated_areas_and_aspects():
    pixels, mean = np.zeros((1, 300, 300, 1), np.uint8), np.zeros((100, 100, 1), np.float32)
    batch = PixelBatch(pixels, np.zeros((5000, 4), np.int32), mean)
    (batch,) = Augmentation(resized_crop=0.08).apply(batch, [], 0, 1, 1)
    areas, aspects = batch.sizes.prod(axis=1) / 300**2, batch.sizes[:, 1] / batch.sizes[:, 0]
    assert [areas.min(), areas.max(), aspects.min(), aspects.max()] == pytest.approx([0.08, 1, 3 / 4, 4 / 3], rel=0.03)
    assert (batch.placements[:, 1:3].min(), (batch.placements[:, 1:3] + batch.sizes).max()) == (0, 300)


@pytest.mark.parametrize("settings", [{"mixup": 0.5}, {"cutmix": 1.0}, {"mixup": 2.0, "cutmix": 2.0}], ids=str)
def test_a_label_counts_as_much_as_its_image_shows(folder, settings):
    served, (batch, labels, *marks) = folder.served(**settings)
    partners, (major, minor, minor_share) = batch.blends[:, 1], labels.rows
    assert sorted(partners) == list(range(CASES)) and (partners != np.arange(CASES)).mean() > 0.9
    shares = batch.opacities * (batch.blends[:, 4:] - batch.blends[:, 2:4]).prod(axis=1) / 64
    targets = np.eye(3)[:, labels_of(CASES)] * (1 - shares) + np.eye(3)[:, partners % 3] * shares
    stated = np.eye(3)[:, major.astype(int)] * (1 - minor_share) + np.eye(3)[:, minor.astype(int)] * minor_share
    for matrix in stated, *marks:
        np.testing.assert_allclose(matrix, targets, atol=1e-6)
    assert minor_share.max() <= 0.5

    first, second = folder.images, folder.images[partners]
    blended = first + shares[:, None, None, None] * (second - first)
    is_blend = np.isclose(served, blended, atol=1e-3).all(axis=(1, 2, 3))
    pasted = (served != first).any(axis=1)
    np.testing.assert_array_equal(served[~is_blend], np.where(pasted[:, None], second, first)[~is_blend])
    np.testing.assert_allclose(pasted.mean(axis=(1, 2))[~is_blend], shares[~is_blend])
    assert is_blend.mean() == pytest.approx(("mixup" in settings) / len(settings), abs=0.08)
    if "cutmix" not in settings:  # the variance of Beta(a, a) is 1 / (8a + 4)
        assert ((shares - 0.5) ** 2).mean() == pytest.approx(1 / 8, rel=0.12) and shares.max() <= 0.5


def recoloured(pixels, brightness=1.0, contrast=1.0, saturation=1.0, hue=0.0):
    maps = colour_maps(pixels.shape[2], *np.array([[brightness], [contrast], [saturation], [hue]]))
    batch = PixelBatch(pixels[None], np.zeros((1, 4), np.int32), np.zeros(pixels.shape, np.float32), colours=maps)
    return batch.to_matrix().reshape(-1, *pixels.shape[:2]).transpose(1, 2, 0)


@pytest.mark.parametrize("factor", [0.0, 0.6, 1.7])
def test_colour_factors_are_pillows(factor):
    pixels = np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)
    image = Image.fromarray(pixels)
    expected = {
        "brightness": ImageEnhance.Brightness(image).enhance(factor),
        "saturation": ImageEnhance.Color(image).enhance(factor),
        "contrast": Image.blend(Image.new("RGB", image.size, (128,) * 3), image, factor),
    }
    for name, enhanced in expected.items():
        np.testing.assert_allclose(recoloured(pixels, **{name: factor}), enhanced, atol=1.5)
    grey = recoloured(pixels[..., :1], contrast=factor, saturation=0.2, hue=0.3)
    np.testing.assert_allclose(grey[..., 0], np.array(expected["contrast"])[..., 0], atol=1)


@pytest.mark.parametrize("turn", [-0.1, 0.1, 0.5])
def test_the_hue_turns_and_the_luma_stays(turn):
    for colour in (150, 100, 100), (100, 150, 100), (100, 100, 150):
        turned = recoloured(np.array([[colour]], np.uint8), hue=turn).ravel()
        moved = colorsys.rgb_to_hsv(*turned)[0] - colorsys.rgb_to_hsv(*colour)[0]
        assert (moved - turn + 0.5) % 1 - 0.5 == pytest.approx(0, abs=0.05)
        assert colorsys.rgb_to_yiq(*turned)[0] == pytest.approx(colorsys.rgb_to_yiq(*colour)[0], abs=0.5)


def test_jitter_draws_from_its_whole_range(folder):
    served = folder.served(color_jitter=(0.4, 0, 0, 0))[0]
    dim = (folder.images < 128) * 1.0
    factors = (served * dim).sum(axis=(1, 2, 3)) / (folder.images * dim).sum(axis=(1, 2, 3))
    assert (factors.min(), factors.max()) == pytest.approx((0.6, 1.4), abs=0.02)


def test_draws_follow_from_the_seed_and_the_epoch(folder):
    def first(**params):
        return folder.provider(augmentation=EVERYTHING, **params).get_next_device_batch()[2][0].to_matrix()

    served = folder.provider(augmentation=EVERYTHING, threads=1)
    one, two = (served.get_next_device_batch()[2][0].to_matrix() for _ in range(2))
    np.testing.assert_array_equal(two, first(epoch=2, threads=3))
    assert (one != two).mean() > 0.7 and (one != first(seed=1)).mean() > 0.7
    np.testing.assert_array_equal(first(test=True).T.reshape(-1, *SHAPE), folder.images)


def test_normalisation_is_measured_once_and_undone_for_pictures(folder):
    served = folder.provider(normalisation="data", test=True)
    mean, std = (f(folder.images, axis=(0, 2, 3), keepdims=True, dtype=float) for f in (np.mean, np.std))
    matrix = served.get_next_batch()[2][0]
    np.testing.assert_allclose(matrix.T.reshape(-1, *SHAPE), (folder.images - mean) / std, atol=1e-5)
    np.testing.assert_allclose(served.get_plottable_data(matrix), folder.images.transpose(0, 2, 3, 1) / 255, atol=1e-5)
    assert (
        Preprocessing.from_description(served.describe_preprocessing()).normalisation
        == served.dp_params["normalisation"]
    )


def test_the_six_views_of_the_centre_crop(folder):
    served = folder.provider(test=True, test_views="six", inner_size=6, crop_border=1)
    matrix, labels, *_ = served.get_next_batch()[2]
    wide = padded(folder.images[..., 1:7, 1:7], 1, "reflect")
    views = [wide[..., at : at + 6, at : at + 6][..., ::step] for at in (1, 0, 2) for step in (1, -1)]
    np.testing.assert_array_equal(matrix.T.reshape(6, CASES, 3, 6, 6), views)
    assert labels.tolist() == [labels_of(CASES) * 6]


def test_the_views_of_a_softmax_are_averaged_before_it():
    scores, weights = np.random.default_rng(0).normal(0, 5, (6, 4, 10)), np.array([2, 2, 1, 1, 1, 1]) / 8

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)

    six, mean = Averaging.of_tta("six"), np.tensordot(weights, scores, 1)
    np.testing.assert_allclose(six.combine(softmax(scores), is_softmax=True), softmax(mean))
    np.testing.assert_allclose(six.combine(scores, is_softmax=False), mean)
    assert Averaging.of_tta("mirror").combine([[[0, 1]], [[1, 0]]], is_softmax=True).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize(
    ("params", "most_decoded"),
    [
        ({"inner_size": 5, "mirror": 1}, 3),
        ({"augmentation": EVERYTHING, "inner_size": 5}, 6),
        ({"test": True, "multiview_test": 1, "inner_size": 5}, 3),
        ({"test": True, "test_views": "six"}, 3),
    ],
)
def test_only_what_the_wanted_cases_need_is_decoded(tmp_path, monkeypatch, params, most_decoded):
    folder, asked, seen = Folder(tmp_path, "image"), [], []
    expected = folder.provider(epoch=4, **params).get_next_device_batch()[2]
    cases = expected[0].shape[1]
    wanted = np.array([cases - 1, 3, cases // 2 + 1])
    served = folder.provider(epoch=4, **params)
    served.wanted_cases = lambda *place: asked.append(place) or wanted
    decode = jpeg.decode
    monkeypatch.setattr(jpeg, "decode", lambda *given: seen.append(given) or decode(*given))
    got = served.get_next_device_batch()[2]
    assert (asked, len(seen)) == ([(4, 1, cases)], most_decoded)
    np.testing.assert_array_equal(got[0].select(wanted).to_matrix(), expected[0].to_matrix()[:, wanted])
    np.testing.assert_array_equal(got[2], expected[2])


def test_oblong_jpegs_give_resized_crops_of_any_square(tmp_path):
    file = encode(np.tile(np.arange(0, 240, 20, dtype=np.uint8)[:, None], (8, 1, 3)), "PNG")
    Folder(tmp_path, "image")
    dump(tmp_path / "data_batch_1", {"data": [file] * CASES, "labels": [[0]] * CASES})
    settings = {"augmentation": Augmentation(resized_crop=0.2), "normalisation": UNCHANGED, "inner_size": 6}
    matrix = provider(tmp_path, "image", **settings).get_next_batch()[2][0]
    assert (matrix.shape, matrix.min(), matrix.max()) == ((108, CASES), decoded(file).min(), decoded(file).max())


def test_float_images_get_the_same_but_for_colour_jitter(tmp_path):
    image_folder(tmp_path / "bytes")
    image_folder(tmp_path / "floats", dtype=np.float32)
    augmentation = Augmentation("on", 1, "zeros", 0.5, (), 2, 1.0, 1.0)
    floats, pixels = (
        provider(tmp_path / name, "cifar", augmentation=augmentation).get_next_device_batch()[2][0]
        for name in ("floats", "bytes")
    )
    np.testing.assert_array_equal(floats, pixels.to_matrix())
    with pytest.raises(DataProviderException, match="--color-jitter needs 8-bit pixels"):
        provider(tmp_path / "floats", "cifar", augmentation=EVERYTHING).get_next_device_batch()
