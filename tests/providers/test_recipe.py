"""From a file to stored pixels, and the finding of files."""

import io
import json
import os

import numpy as np
import pytest
from PIL import Image

from providers import DataProviderException, Recipe, UnreadableImage, decoding, find_files, load_image
from providers.errors import UserError
from tests.helpers.batch_folders import dump, image_folder, provider

ORANGE = (255, 128, 0)
UPRIGHT = np.arange(6, dtype=np.uint8).reshape(2, 3) * 40


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def plain(mode, colour):
    return Image.new(mode, (8, 8), colour)


def deep(value, dtype):
    return Image.fromarray(np.full((8, 8), value, dtype))


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        *((encoded(plain("RGB", ORANGE), kind), ORANGE) for kind in ("JPEG", "PNG", "GIF", "BMP", "TIFF", "PPM")),
        (encoded(plain("RGB", ORANGE), "WEBP", lossless=True), ORANGE),
        (encoded(plain("L", 77)), 77),
        (encoded(plain("1", 1)), 255),
        (encoded(plain("P", ORANGE)), ORANGE),
        (encoded(plain("P", ORANGE), transparency=0), 255),
        (encoded(plain("RGBA", (0, 0, 200, 128))), (127, 127, 227)),
        (encoded(plain("LA", (0, 0))), 255),
        (encoded(plain("CMYK", (0, 127, 255, 0)), "JPEG"), ORANGE),
        (encoded(deep(100 * 257, np.uint16)), 100),
        (encoded(deep(100 * 257, ">u2"), "TIFF"), 100),
        (b"P5 1 1 1023 " + (401).to_bytes(2, "big"), 100),
        (encoded(deep(0.4, np.float32), "TIFF"), 102),
    ],
    ids=lambda value: value[:4].hex() if isinstance(value, bytes) else str(value),
)
def test_every_kind_is_read_by_content(tmp_path, content, colour):
    (tmp_path / "photo.txt").write_bytes(content)
    pixels = load_image(tmp_path / "photo.txt", Recipe(4, 4, 3))
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (4, 4, 3)), atol=1)
    luma = np.broadcast_to(colour, 3) @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(load_image(content, Recipe(4, 4, 1)), np.full((4, 4, 1), luma), atol=1.5)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(kind, orientation):
    up = UPRIGHT
    as_shot = [up, up[:, ::-1], up[::-1, ::-1], up[::-1], up.T, up.T[::-1], up.T[::-1, ::-1], up.T[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100} if kind == "JPEG" else {}
    content = encoded(Image.fromarray(as_shot[orientation - 1].copy()), kind, exif=exif, **options)
    np.testing.assert_allclose(load_image(content, Recipe(2, 3, 1))[..., 0], UPRIGHT, atol=2)


@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("tag", [b"nonsense", b"II*\0\x08\0\0\0\x09\0\x12\x01\x03", b"MM\0*\xff\xff\xff\xff"])
def test_a_damaged_exif_tag_is_survived(kind, tag):
    content = encoded(Image.fromarray(UPRIGHT), kind, exif=b"Exif\0\0" + tag, quality=100)
    np.testing.assert_allclose(load_image(content, Recipe(2, 3, 1))[..., 0], UPRIGHT, atol=2)


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        ("crop", [[90] * 3] * 3),
        ("pad", [[0] * 3, [30, 90, 150], [0] * 3]),
        ("squash", [[30, 90, 150]] * 3),
        ("cover", [[30] * 3 + [90] * 3 + [150] * 3] * 3),
    ],
)
def test_fits(fit, expected):
    bands = Image.fromarray(np.uint8([[30, 90, 150]]).repeat(6, 0).repeat(6, 1))
    assert load_image(encoded(bands), Recipe(3, 3, 1, fit, "area"))[..., 0].tolist() == expected


def test_a_large_jpeg_decoded_in_part_looks_like_the_whole():
    image = Image.radial_gradient("L").resize((640, 480))
    jpeg, png = (load_image(encoded(image, kind), Recipe(16, 16, 1)) for kind in ("JPEG", "PNG"))
    np.testing.assert_allclose(jpeg, png, atol=3)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
        (encoded(Image.effect_noise((9, 9), 50))[:-40], "truncated"),
        (encoded(deep(300, np.float32), "TIFF"), "between 0 and 1"),
        (encoded(Image.new("L", (11, 10))), "limit of 100 pixels"),
    ],
    ids=range(5),
)
def test_unreadable_files_are_named(tmp_path, monkeypatch, content, reason):
    monkeypatch.setattr(decoding, "MAX_IMAGE_PIXELS", 100)
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UnreadableImage, match=f"a.png: .*{reason}"):
        load_image(tmp_path / "a.png", Recipe(4, 4, 3))


def test_a_recipe_travels_as_json_and_has_a_version():
    recipe = Recipe(4, 6, 3, "pad", "area", 90)
    assert Recipe.from_description(json.loads(json.dumps(recipe.describe()))) == recipe
    for change, message in ({"version": 2}, "Upgrade"), ({"fit": "tile"}, "damaged"), ({"height": "4"}, "damaged"):
        with pytest.raises(DataProviderException, match=message):
            Recipe.from_description(recipe.describe() | change)


def test_folders_without_a_recipe_get_the_usual_one(tmp_path):
    image_folder(tmp_path, (1, 4, 6), img_size=(4, 6))
    assert provider(tmp_path, "cifar").describe_preprocessing()["recipe"] == Recipe(4, 6, 1).describe()
    dump(tmp_path / "batches.meta", {"num_vis": 192, "label_names": ["a"], "data_mean": np.zeros(192)})
    assert (
        provider(tmp_path, "image").describe_preprocessing()["recipe"] == Recipe(8, 8, 3, "crop", "area", 95).describe()
    )


def test_files_are_found_in_natural_order_without_the_hidden(tmp_path):
    for name in ["b/10.png", "b/9.png", "B2.png", "a.png", ".x.png", ".git/x", "b/Thumbs.db", "__MACOSX/x"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "gone").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    found = [str(file.relative_to(tmp_path)) for file in find_files([tmp_path, tmp_path / ".x.png"])]
    assert found == ["a.png", "b/9.png", "b/10.png", "B2.png", "gone", ".x.png"]
    with pytest.raises(UserError, match="absent: no such file"):
        find_files([tmp_path / "absent"])
