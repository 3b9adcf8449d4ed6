"""Images of more than 8 bits a channel keep their shades, in training and in prediction."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from providers import Recipe, UnreadableImage, load_image
from providers.errors import UserError
from tests.helpers.image_files import meta_of
from tests.providers.making import make

RAMP = np.arange(256).reshape(16, 16)
COLOURS = np.stack([RAMP, RAMP.T, 255 - RAMP], axis=2)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def grey(values, kind="PNG", dtype=np.uint16):
    content = io.BytesIO()
    Image.fromarray(np.rint(values).astype(dtype)).save(content, kind)
    return content.getvalue()


def colour_png(values):
    """Pillow writes no colours of 16 bits."""
    rows = b"".join(b"\0" + np.rint(row).astype(">u2").tobytes() for row in values)
    header = struct.pack(">2I5B", 16, 16, 16, {3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def colour_tiff(values, compress):
    pixels = np.rint(values).astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if compress else pixels
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if compress else 1, 262: 2, 273: 122, 277: 3, 278: 16, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + pixels


def recipe_for(contents, *options):
    for number, content in enumerate(contents):
        Path(f"src/{number % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"src/{number % 2}/{number}").write_bytes(content)
    make("images", "--src", "src", "--out", "out", "--size", 16, *options)
    return Recipe.from_description(meta_of("out")["recipe"])


def turns(values):
    return [np.rot90(values, turn) for turn in range(4)]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("encode", "picture"),
    [
        (grey, RAMP),
        (lambda values: grey(values, "TIFF"), RAMP),
        (colour_png, COLOURS),
        (lambda values: colour_png(np.dstack([values, np.full((16, 16), 65535)])), COLOURS),
        (lambda values: colour_tiff(values, compress=False), COLOURS),
        (lambda values: colour_tiff(values, compress=True), COLOURS),
    ],
)
def test_the_datas_depth_is_found_and_a_dark_image_stays_dark(bits, encode, picture):
    step = (2**bits - 1) / 255
    recipe = recipe_for(map(encode, turns(picture * step)))
    assert recipe.levels == (0, 2**bits - 1)
    for shown in picture, picture // 9:
        pixels = load_image(encode(shown * step), recipe)
        np.testing.assert_array_equal(pixels.squeeze(), shown)


def test_hot_pixels_do_not_set_the_scale():
    recipe = recipe_for(grey(np.where(values == 40, 65535, values)) for values in turns(RAMP * 4))
    assert recipe.levels == (0, 1023)


@pytest.mark.parametrize("start", [29_000, -300])
def test_a_narrow_or_negative_band_is_stretched(start):
    contents = [grey(values, "TIFF", np.int32) for values in turns(start + 3 * RAMP)]
    assert np.ptp(load_image(contents[0], recipe_for(contents))) > 190


def test_several_depths_need_a_choice():
    contents = [*map(grey, turns(RAMP * 4)), *map(grey, turns(RAMP * 257))]
    with pytest.raises(UserError, match=r"4 of 8 images would lose .* one bit depth"):
        recipe_for(contents)
    assert recipe_for(contents, "--levels", 0, 40_000).levels == (0, 40_000)


def test_a_deeper_file_than_those_trained_on_is_refused():
    with pytest.raises(UnreadableImage, match="outside 0 to 1023"):
        load_image(grey(RAMP * 257), Recipe(16, 16, 1, levels=(0, 1023)))


def test_a_net_for_8_bits_takes_each_file_at_its_own_depth():
    np.testing.assert_array_equal(load_image(grey(RAMP * 4095 / 255), Recipe(16, 16, 1))[..., 0], RAMP)


def test_a_recipe_from_before_levels_scales_as_it_did():
    old = {
        "version": 1,
        "height": 16,
        "width": 16,
        "channels": 1,
        "fit": "crop",
        "filter": "bicubic",
        "jpeg_quality": 0,
    }
    recipe = Recipe.from_description(old)
    assert (load_image(grey(RAMP * 16), recipe).max(), recipe.describe()) == (16, old)
