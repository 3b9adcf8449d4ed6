import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from gpumodel import ConvNet
from gpumodel.net import DataSpec, Shape, initial_state
from gpumodel.show import ShowNetError, draw_filters, filter_sheet
from tests.helpers.net_files import around, net_from
from tests.show.showing import model


def layer(keys, shape=(3, 4, 4), shape_is_known=True, name="x"):
    """The net and its arrays, with the weights spread over exactly 0..1."""
    data = DataSpec({0: Shape(*shape).size}, {0: Shape(*shape)} if shape_is_known else {})
    net = net_from(around(f"[{name}] inputs=data {keys}", name), data=data)
    state = initial_state(net, 0, ConvNet.load_checkpoint)
    for matrix in state[name]["weights"]:
        matrix[...] = np.random.default_rng(matrix.size).random(matrix.shape)
        matrix[:2, 0] = 0, 1
    return net, state


def tile(pixels, row, column, height, width):
    top, left = 1 + row * (height + 1), 1 + column * (width + 1)
    return pixels[top : top + height, left : left + width]


def planes(state, column, *shape, matrix=0):
    return state["x"]["weights"][matrix][:, column].reshape(shape)


def test_colour_tiles_stand_sixteen_to_a_row_between_black_lines():
    net, state = layer("type=conv filters=18 filterSize=2")
    sheet = filter_sheet(net, state, "x")
    assert (sheet.title, sheet.pixels.shape) == ("Layer x 2x2 filters 0-17", (7, 49, 3))
    for number in range(18):
        expected = np.dstack(planes(state, number, 3, 2, 2))
        np.testing.assert_array_equal(tile(sheet.pixels, *divmod(number, 16), 2, 2), expected)
    assert not (sheet.pixels[::3].any() or sheet.pixels[:, ::3].any() or sheet.pixels[3:, 6:].any())


@pytest.mark.parametrize(("channels", "groups", "per_row"), [(1, 1, 16), (3, 1, 6), (10, 2, 4), (20, 1, 1)])
def test_other_channel_counts_lie_side_by_side_in_grey(channels, groups, per_row):
    net, state = layer(f"type=conv filters=17 filterSize=2 groups={groups}", (channels, 4, 4))
    depth, sheet = channels // groups, filter_sheet(net, state, "x", rgb=channels != 3)
    assert (sheet.pixels.shape[1:], len(sheet.seams)) == ((per_row * (2 * depth + 1) + 1,), per_row * (depth - 1))
    expected = np.hstack(planes(state, 16, depth, 2, 2))
    np.testing.assert_array_equal(tile(sheet.pixels, *divmod(16, per_row), 2, 2 * depth), expected)


def test_filters_past_the_limit_are_left_out_of_the_picture_and_of_its_scale():
    net, state = layer("type=conv filters=400 filterSize=1")
    state["x"]["weights"][0][:, 384] = 100
    sheet = filter_sheet(net, state, "x")
    assert (sheet.title, sheet.pixels.shape, sheet.pixels.max()) == ("Layer x 1x1 filters 0-383", (49, 33, 3), 1)


def test_a_local_layer_shows_one_filter_at_each_place():
    net, state = layer("type=local filters=2 filterSize=2", (3, 3, 5))
    state["x"]["weights"][0][:2, 1] = 0, 1
    sheet = filter_sheet(net, state, "x", plane=1)
    assert (sheet.title, sheet.pixels.shape) == ("Layer x 2x2 filters 0-7 (plane 1)", (7, 13, 3))
    for y, x in np.ndindex(2, 4):
        expected = np.dstack(planes(state, 1, 2, 4, 3, 2, 2)[y, x])
        np.testing.assert_array_equal(tile(sheet.pixels, y, x, 2, 2), expected)


@pytest.mark.parametrize(
    ("shape", "known", "channels", "seen"),
    [
        ((3, 2, 6), True, 0, (3, 2, 6)),
        ((3, 2, 6), True, 3, (3, 2, 6)),
        ((3, 2, 6), True, 1, (1, 6, 6)),
        ((3, 4, 4), False, 3, (3, 4, 4)),
    ],
)
def test_an_fc_layer_has_the_shape_of_its_input_or_squares_of_the_channels_given(shape, known, channels, seen):
    net, state = layer("type=fc outputs=2", shape, known)
    pixels = filter_sheet(net, state, "x", channels=channels).pixels
    np.testing.assert_array_equal(tile(pixels, 0, 1, *seen[1:]), np.dstack(planes(state, 1, *seen)).squeeze())


def test_the_second_input_has_its_own_filters():
    net, state = layer("inputs=data,data type=conv filters=2,2 filterSize=1,3 padding=0,1")
    pixels = filter_sheet(net, state, "x", input_idx=1).pixels
    np.testing.assert_array_equal(tile(pixels, 0, 1, 3, 3), np.dstack(planes(state, 1, 3, 3, 3, matrix=1)))


def test_yuv_comes_first_then_each_filters_norm_and_the_weights_stay_as_they_are():
    net, state = layer("type=conv filters=2 filterSize=2")
    before = state["x"]["weights"][0].copy()
    y, u, v = before.reshape(3, 2, 2, 2).astype(float)
    rgb = np.dstack([y + 1.28033 * v, y - 0.21482 * u - 0.38059 * v, y + 2.12798 * u]).reshape(2, 2, 3, 2)
    rgb = (rgb - rgb.mean(axis=(0, 1, 2))) / rgb.std(axis=(0, 1, 2))
    pixels = filter_sheet(net, state, "x", yuv_to_rgb=True, normalise=True).pixels
    np.testing.assert_allclose(tile(pixels, 0, 1, 2, 2), ((rgb - rgb.min()) / np.ptp(rgb))[..., 1], atol=1e-12)
    np.testing.assert_array_equal(state["x"]["weights"][0], before)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_filters_without_contrast_are_mid_grey(value):
    net, state = layer("type=conv filters=1 filterSize=2")
    state["x"]["weights"][0][...] = value
    assert (tile(filter_sheet(net, state, "x", normalise=True).pixels, 0, 0, 2, 2) == 0.5).all()


@pytest.mark.parametrize(
    ("keys", "settings", "message"),
    [
        ("type=fc outputs=2", {}, r"no known image shape\. Give --channels as one of: 3, 12, 48$"),
        ("type=fc outputs=2", {"channels": 2}, r"square images of 2 channels\. Give --channels as one of: 3, 12, 48$"),
        ("type=fc outputs=2", {"input_idx": 1}, r"--input-idx 1 .* Give 0\.$"),
        ("type=local channels=3 filters=2 filterSize=2", {"plane": 2}, r"--local-plane 2 .* Give 0 to 1\.$"),
    ],
)
def test_a_refusal_gives_the_values_that_work(keys, settings, message):
    with pytest.raises(ShowNetError, match=message):
        filter_sheet(*layer(keys, shape_is_known=False), "x", **settings)


def test_in_the_file_each_weight_is_a_square_of_one_colour_and_the_name_is_no_formula():
    sheet = filter_sheet(*layer("type=conv filters=18 filterSize=2", name=r"$\a$"), r"$\a$")
    draw_filters(figure := Figure(), sheet)
    figure.savefig(png := io.BytesIO())
    image = np.asarray(Image.open(png).convert("RGB"))
    left, bottom, width, height = np.rint(figure.axes[0].bbox.bounds).astype(int)
    zoom = width // sheet.pixels.shape[1]
    expected = 255 * sheet.pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
    np.testing.assert_allclose(image[-bottom - height : -bottom, left : left + width], expected, atol=1)


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("", {}),
        ("--no-rgb 1", {"rgb": False}),
        ("--yuv-to-rgb 1", {"yuv_to_rgb": True}),
        ("--norm-filters 1 --show-preds probs", {"normalise": True}),
    ],
)
def test_the_options_reach_the_plot_of_a_real_run(trained, line, settings):
    shower = model(trained, f"--show-filters conv {line}")
    expected = filter_sheet(shower.net, ConvNet.load_checkpoint(trained)["model_state"]["layers"], "conv", **settings)
    for _ in range(2):
        np.testing.assert_array_equal(shower.plot_filters().axes[0].images[0].get_array(), expected.pixels)


def test_each_gate_of_an_lstm_is_a_strip():
    net, state = layer("type=lstm steps=8 outputs=2")
    pixels = filter_sheet(net, state, "x").pixels
    np.testing.assert_allclose(tile(pixels, 0, 7, 1, 8)[0], state["x"]["weights"][0][:, 7])


def test_dilated_depthwise_filters_show_their_taps():
    net, state = layer("type=conv depthwise=true filterSize=2 dilation=3")
    pixels = filter_sheet(net, state, "x").pixels
    np.testing.assert_allclose(tile(pixels, 0, 2, 2, 2).ravel(), state["x"]["weights"][0][:, 2])
