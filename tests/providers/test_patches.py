"""The folder of pictures with masks, and the patches that its provider cuts."""

import numpy as np
import pytest

from providers import DataProvider, DataProviderException
from providers.augmentation import Augmentation
from providers.datasets.splitting import TEST, TRAIN
from providers.datasets.writer import save_meta
from providers.digests import DIGESTS_KEY
from providers.pixelwise.making import Asked, make_patch_folder
from providers.pixelwise.pairing import Pair, Pairs
from providers.pixelwise.reading import IGNORED
from providers.pixelwise.task import DENOISE, MASKS, PICTURES, PIXELWISE
from tests.helpers.shapes import boxes, mask_of_boxes

SHADE = 100  # a picture is its mask times this


def make_folder(folder, masks, kind=MASKS, **asked):
    """Two masks are to test on."""
    pairs = []
    for place, mask in enumerate(masks):
        picture = SHADE * (mask % 3)
        picture[0, 0] = place  # or some could be copies
        target = {MASKS: mask, PICTURES: 255 - picture}.get(kind)
        pairs.append(Pair(f"x{place}", picture, f"y{place}", target, TEST if place < 2 else TRAIN))
    save_meta(folder, meta := make_patch_folder(Pairs("x", pairs), kind, Asked(**asked), None, folder, pytest.fail))
    return meta


def served(folder, meta, part=TRAIN, epoch=1, **augmentation):
    """Gives the pixels of the first batch's patches, and their targets."""
    params = {"augmentation": Augmentation(**augmentation), "seed": 3}
    provider = DataProvider.get_instance(folder, meta["parts"][part], epoch, None, "", params, test=part == TEST)
    _, number, (images, targets) = provider.get_next_device_batch()
    assert images.shape[1] == meta["parts"][part][number]
    patches = images.pixels[..., 0]
    return patches, targets.T.reshape(patches.shape) if isinstance(targets, np.ndarray) else targets.pixels[..., 0]


def mixed_sizes():
    rng = np.random.default_rng(0)
    return [mask_of_boxes(rng, size, box=12) for size in [(70, 45), (20, 30), (64, 90), (40, 40), (25, 80), (50, 33)]]


MOVES = [{}, {"flip": "on"}, {"flip": "alternate"}, {"shift": 9}, {"resized_crop": 0.3}, {"cutmix": 1.0}]


@pytest.mark.parametrize("size", [32, (24, 40)])
@pytest.mark.parametrize("moves", MOVES, ids=str)
def test_masks_move_with_their_pictures_and_never_blend(tmp_path, moves, size):
    masks = [2 * (mask > 0).astype(np.uint8) for mask in mixed_sizes()]
    masks[2][-4:, -4:] = 1  # so that there is a class between the two
    meta = make_folder(tmp_path, masks, size=size)
    patches, labels = served(tmp_path, meta, **moves)
    counts = labels != IGNORED
    off = np.abs(patches[counts] / SHADE - labels[counts])
    assert (off > (1.2 if "resized_crop" in moves else 0.1)).mean() < 0.002
    assert 0.02 < (labels == 2).mean() < 0.5 and (labels == 1).mean() < 0.01
    assert not np.array_equal(patches, served(tmp_path, meta, epoch=2, **moves)[0])
    np.testing.assert_array_equal(patches, served(tmp_path, meta, **moves)[0])


def test_target_pictures_move_too(tmp_path):
    meta = make_folder(tmp_path, mixed_sizes(), PICTURES, size=32)
    patches, targets = served(tmp_path, meta, flip="on", shift=5, cutmix=1.0, resized_crop=0.5)
    assert np.abs(patches.astype(int) + targets - 255).max() <= 2 < patches.std()


def test_mixup_is_refused(tmp_path):
    with pytest.raises(DataProviderException, match="would blend"):
        served(tmp_path, make_folder(tmp_path, mixed_sizes()), mixup=0.2)


def test_a_test_counts_each_pixel_once(tmp_path):
    masks = mixed_sizes()
    _, labels = served(tmp_path, make_folder(tmp_path, masks, size=32), TEST)
    np.testing.assert_array_equal(
        np.bincount(labels[labels != IGNORED]), sum(np.bincount(m.ravel()) for m in masks[:2])
    )


def test_a_rare_class_gets_its_share_of_the_patches(tmp_path):
    masks = np.zeros((12, 200, 200), np.uint8)
    masks[[0, 5], 90:93, 100:103] = 1
    _, labels = served(tmp_path, make_folder(tmp_path, masks, size=32))
    assert 0.25 < (labels == 1).any(axis=(1, 2)).mean() < 0.42


def test_noise_is_new_in_each_epoch_and_the_same_in_each_test(tmp_path):
    meta = make_folder(tmp_path, np.ones((4, 32, 32), np.uint8), DENOISE, noise=10.0)
    (first, clean), (second, _) = (served(tmp_path, meta, epoch=epoch) for epoch in (1, 2))
    assert (first - clean.astype(float)).std() == pytest.approx(10, abs=0.2)
    assert (first != second).mean() > 0.9
    np.testing.assert_array_equal(*(served(tmp_path, meta, TEST, epoch)[0] for epoch in (1, 2)))


def test_classes_that_keep_to_a_side_are_not_moved_to_the_other(tmp_path):
    free, sky, hands = boxes(40)[1], np.zeros((9, 32, 32), np.uint8), np.zeros((9, 32, 32), np.uint8)
    sky[:, :8], hands[:, 12:20, :8], hands[:, 12:20, -8:] = 1, 1, 2
    metas = [make_folder(tmp_path, masks) for masks in (free, sky, hands)]
    assert [(meta["mirror"], meta["turn"]) for meta in metas] == [(1, 1), (1, 0), (0, 0)]
    assert (served(tmp_path, metas[-1])[1][:, 16, 0] == 1).all()


@pytest.mark.parametrize(("box", "shrink"), [(12, 1), (300, 4)])
def test_pictures_shrink_only_as_far_as_their_classes_bear(tmp_path, box, shrink):
    meta = make_folder(tmp_path, boxes(3, size=(640, 700), classes=2, box=box)[1])
    assert meta[PIXELWISE]["shrink"] == shrink


def test_a_large_picture_is_stored_in_pieces_and_loses_no_pixel(tmp_path):
    masks = boxes(3, size=(40, 2100))[1]
    _, labels = served(tmp_path, make_folder(tmp_path, masks, size=32), TEST)
    np.testing.assert_array_equal(np.bincount(labels[labels != IGNORED]), np.bincount(masks[:2].ravel()))


def test_the_parts_are_the_same_at_every_scale(tmp_path):
    pictures, masks = boxes(40)
    masks[::3], masks[1::3] = 0, 0
    masks[::3, 0, 0] = 1  # which shrinking loses
    pairs = Pairs("x", [Pair("x", picture, "y", mask) for picture, mask in zip(pictures, masks, strict=True)])
    metas = [make_patch_folder(pairs, MASKS, Asked(shrink=shrink), None, tmp_path, print) for shrink in (1, 2)]
    np.testing.assert_equal(*(meta[DIGESTS_KEY] for meta in metas))
