"""Masks as people save them, and the pairing of files."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from providers.decoding import UnreadableImage
from providers.errors import UserError
from providers.pixelwise.census import Census, choose_reading
from providers.pixelwise.marks import read_marks
from providers.pixelwise.pairing import pair_files
from providers.pixelwise.reading import IGNORED, MaskReading
from tests.helpers.shapes import boxes, write

TWO, THREE = (boxes(3, size=(48, 64), classes=classes, box=20)[1] for classes in (2, 3))
COLOURS = np.array([(0, 0, 0), (0, 128, 0), (200, 0, 0)], np.uint8)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shades(*values, dtype=np.uint8):
    return lambda mask: Image.fromarray(np.array(values, dtype)[mask])


def with_palette(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(np.vstack([colours, np.full((256 - len(colours), 3), 224, np.uint8)]).tobytes())
    return image


def blurred(make):
    return lambda mask: make(mask).filter(ImageFilter.GaussianBlur(1))


def cut_out(mask):
    return Image.fromarray(
        np.dstack([np.random.default_rng(0).integers(256, size=(*mask.shape, 3)), 255 * mask]).astype(np.uint8)
    )


def read_all(images, ending="png", rule=None, ignore=None):
    marks = [
        read_marks(write(f"{number}.{ending}", image), f"{number}.{ending}") for number, image in enumerate(images)
    ]
    reading = choose_reading([Census.of(own, f"{number}.{ending}") for number, own in enumerate(marks)], rule, ignore)
    reading = MaskReading.from_description(reading.describe())
    return reading, np.array([reading.classes_in(own, "") for own in marks])


EXACT = {
    "0 and 255": (TWO, shades(0, 255), "png", [0, 1]),
    "0 and 1": (TWO, shades(0, 1), "png", [0, 1]),
    "1 bit": (TWO, lambda mask: Image.fromarray(mask > 0), "png", [0, 1]),
    "16 bits": (TWO, shades(0, 65535, dtype=np.uint16), "tif", [0, 1]),
    "floats": (TWO, shades(0, 1, dtype=np.float32), "tif", [0, 1]),
    "a GIF": (TWO, shades(0, 255), "gif", [0, 1]),
    "grey as RGB": (TWO, shades((0, 0, 0), (255, 255, 255)), "bmp", [0, 1]),
    "black paint": (TWO, shades((0, 0, 0, 0), (0, 0, 0, 255)), "png", [0, 1]),
    "faint paint": (TWO, shades((9, 9, 9, 0), (255, 0, 0, 90)), "png", [0, 1]),
    "a cut-out": (TWO, cut_out, "png", [0, 1]),
    "class numbers": (THREE, shades(0, 1, 2), "png", [0, 1, 2]),
    "numbers from 1": (THREE, shades(1, 2, 7), "png", [1, 2, 7]),
    "even shades": (THREE, shades(0, 128, 255), "png", [0, 1, 2]),
    "a palette": (THREE, with_palette, "png", [0, 1, 2]),
    "a black palette": (THREE, lambda mask: with_palette(mask, 0 * COLOURS), "png", [0, 1, 2]),
    "a palette with two whites": (
        THREE,
        lambda mask: with_palette(mask, np.uint8([[0] * 3, *[[255] * 3] * 2])),
        "png",
        [0, 1, 2],
    ),
    "colours": (THREE, shades(*COLOURS), "png", [0, 1, 2]),
    "paint of two colours": (THREE, shades((5, 5, 5, 0), (0, 0, 0, 255), (255, 0, 0, 255)), "png", [0, 1, 2]),
}


@pytest.mark.parametrize(("masks", "make", "ending", "numbers"), EXACT.values(), ids=EXACT)
def test_each_way_to_save_a_mask_gives_its_classes(masks, make, ending, numbers):
    reading, classes = read_all(map(make, masks), ending)
    np.testing.assert_array_equal(classes, masks)
    assert reading.numbers.tolist() == numbers


SOFT = {
    "JPEG": (TWO, shades(0, 255), "jpg"),
    "blurred": (TWO, blurred(shades(0, 255)), "png"),
    "shades in a JPEG": (THREE, shades(0, 128, 255), "jpg"),
    "blurred shades": (THREE, blurred(shades(0, 128, 255)), "png"),
    "colours in a JPEG": (THREE, shades(*COLOURS), "jpg"),
    "blurred colours": (THREE, blurred(shades(*COLOURS)), "png"),
}


@pytest.mark.parametrize(("masks", "make", "ending"), SOFT.values(), ids=SOFT)
def test_soft_edges_make_no_classes_of_their_own(masks, make, ending):
    is_in_doubt = ending == "jpg" and make(masks[0]).mode == "RGB"
    reading, classes = read_all(map(make, masks), ending, rule="soft" if is_in_doubt else None)
    assert len(reading.values) == masks.max() + 1 and "soft" in reading.explanation()
    assert (classes == masks).mean() > (0.99 if masks is TWO else 0.85)
    assert ((classes != masks) & (classes != IGNORED)).mean() < 0.002


@pytest.mark.parametrize("make", [Image.fromarray, with_palette])
def test_255_among_class_numbers_is_ignored(make):
    masks = THREE.copy()
    masks[:, :3] = 255
    reading, classes = read_all(map(make, masks))
    np.testing.assert_array_equal(classes, masks)
    assert reading.explanation().endswith("0, 1 and 2 are class numbers; pixels of 255 are ignored.")
    assert len(read_all(map(make, masks), ignore="none")[0].values) == 4
    np.testing.assert_array_equal(read_all(map(make, THREE), ignore="2")[1], np.where(THREE == 2, IGNORED, THREE))


def test_palettes_in_another_order_go_by_their_colours():
    swapped = with_palette(np.array([0, 2, 1], np.uint8)[THREE[1]], COLOURS[[0, 2, 1]])
    np.testing.assert_array_equal(read_all([with_palette(THREE[0]), swapped])[1], THREE[:2])
    reading, _ = read_all(map(with_palette, THREE))
    for later in swapped, shades(*COLOURS)(THREE[1]), THREE[1]:
        np.testing.assert_array_equal(reading.classes_in(read_marks(write("later.png", later), ""), ""), THREE[1])


def test_a_palette_of_one_colour_goes_by_its_places():
    reading, _ = read_all(with_palette(mask, 0 * COLOURS) for mask in TWO)
    assert reading.own_colours == ()
    with pytest.raises(UnreadableImage, match="new: holds 2, where"):
        reading.classes_in(read_marks(write("new.png", with_palette(THREE[0], 0 * COLOURS)), "new"), "new")


def numbered_objects(count):
    return np.arange(count + 1, dtype=np.uint8).repeat(8)[None].repeat(8, axis=0)


DOUBTS = {
    "1 here and 255 there": ([TWO[0], 255 * TWO[1]], "png", "0.png marks with 1, and 1.png with 255"),
    "255 among odd shades": (np.array([0, 70, 255], np.uint8)[THREE], "png", "--ignore none"),
    "objects": (list(map(numbered_objects, (5, 9, 12))), "png", "--mask-values nonzero"),
    "class numbers in a JPEG": (THREE, "jpg", "Save masks as PNG"),
    "colours in a JPEG": (COLOURS[THREE], "jpg", "If the classes are #000000, .* give --mask-values soft"),
    "photos": (boxes(2)[0], "png", "look like pictures"),
    "empty": (0 * TWO, "png", "nothing but 0"),
    "one grey line": ([np.array([[0] * 6 + [90] + [255] * 6] * 9, np.uint8)], "png", "--mask-values soft"),
}


@pytest.mark.parametrize(("images", "ending", "message"), DOUBTS.values(), ids=DOUBTS)
def test_what_is_in_doubt_is_asked(images, ending, message):
    with pytest.raises(UserError, match=message):
        read_all(images, ending)


def test_the_answer_to_a_doubt_is_followed():
    np.testing.assert_array_equal(read_all([TWO[0], 255 * TWO[1]], rule="nonzero")[1], TWO[:2])


@pytest.mark.parametrize("make", [shades(0, 255), blurred(shades(0, 255))])
@pytest.mark.parametrize(("later", "held"), [(TWO[0], "1"), (THREE[0], "1 and 2")])
def test_a_later_mask_of_another_kind_is_refused(make, later, held):
    reading, _ = read_all(map(make, TWO))
    with pytest.raises(UnreadableImage, match=f"new: holds {held}, where the classes are 0 and 255"):
        reading.classes_in(read_marks(later, "new"), "new")


@pytest.mark.parametrize("later", [255 * TWO[0], 0 * TWO[0]])
def test_a_mask_without_transparency_is_not_all_foreground(later):
    reading, _ = read_all(map(cut_out, TWO))
    with pytest.raises(UnreadableImage, match="new: has no transparent pixel"):
        reading.classes_in(read_marks(later, "new"), "new")
    assert reading.classes_in(read_marks(np.full_like(later, 255), ""), "").all()


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("side", [4, 6, 8, 12])
def test_a_jpeg_never_loses_a_class_of_small_objects(side, quality):
    mask = np.zeros((64, 64), np.uint8)
    mask[3:33, 3:33], mask[43 : 43 + side, 45 : 45 + side] = 1, 2
    image = shades((0, 0, 0), (255, 0, 0), (0, 255, 0))(mask)
    census = Census.of(read_marks(write("0.jpg", image, quality=quality), "0.jpg"), "0.jpg")
    try:
        assert len(choose_reading([census], "soft", None).values) == 3
    except UserError as error:
        assert "Save masks as PNG" in str(error)


def test_the_ripples_of_a_jpeg_are_not_taken_for_objects():
    with pytest.raises(UnreadableImage, match="--mask-values soft"):
        read_all(255 * TWO, "jpg", rule="nonzero")


def test_a_negative_class_gets_a_number_that_a_mask_can_hold():
    reading, classes = read_all(map(shades(-1, 0, 1, dtype=np.int32), THREE), "tif", ignore="none")
    np.testing.assert_array_equal(reading.numbers[classes], THREE)


def test_a_stack_of_slices_is_not_taken_for_its_first():
    write("stack.tif", TWO[0], save_all=True, append_images=[Image.fromarray(TWO[1])])
    with pytest.raises(UnreadableImage, match="a stack of 2 pages"):
        read_marks(Path("stack.tif"), "stack.tif")


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


LAYOUTS = {
    "stems": ("a/{}.JPG", "b/{}.png", "a", "b"),
    "a suffix": ("a/{}.tif", "b/{}_mask.gif", "a", "b"),
    "words on both sides": ("a/img_{}.png", "b/mask_{}.png", "a", "b"),
    "a suffix of their own": ("a/x_{}.png", "b/x_{}_L.png", "a", "b"),
    "two endings": ("a/{}.jpg", "b/{}.jpg.png", "a", "b"),
    "sub-folders": ("a/{}/slice.png", "b/{}/slice.png", "a", "b"),
    "masks in no sub-folders": ("a/day{0}/{0}.png", "b/{}.png", "a", "b"),
    "masks among the pictures": ("a/{}.png", "a/truth/{}.png", "a", "a/truth"),
    "one folder, by suffix": ("a/{}.png", "a/{}_mask.png", "a", "a"),
    "one folder, by format": ("a/{}.jpg", "a/{}.png", "a", "a"),
    "one folder, by sub-folder": ("a/{}/images/0.png", "a/{}/masks/0.png", "a", "a"),
}


@pytest.mark.parametrize(("picture", "mask", "folder", "masks"), LAYOUTS.values(), ids=LAYOUTS)
def test_files_are_paired(picture, mask, folder, masks):
    wanted = {picture.format(number): mask.format(number) for number in (1, 2, 12)}
    touch(*wanted, *wanted.values())
    pairs = pair_files(Path(folder), Path(masks), "mask")
    assert ({pair.name: pair.target_name for pair in pairs.found}, pairs.left_out) == (wanted, [])


def test_parts_come_from_the_folders_and_strays_are_named():
    touch("a/train/1.png", "a/val/1.png", "a/val/2.png", "a/val/3.png", "a/notes.txt")
    touch("b/train/1.png", "b/val/1.png", "b/train/2.png", "b/val/3.png", "b/val/3.gif")
    pairs = pair_files(Path("a"), Path("b"), "mask")
    assert [(pair.target_name, pair.part) for pair in pairs.found] == [
        ("b/train/1.png", "train"),
        ("b/val/1.png", "val"),
    ]
    named = [reason.split(":")[0] for reason in pairs.left_out]
    assert named == ["a/notes.txt", "a/val/2.png", "a/val/3.png", "b/train/2.png"]
    touch("c/9.png")
    with pytest.raises(UserError, match="No picture in a has one mask in c"):
        pair_files(Path("a"), Path("c"), "mask")
