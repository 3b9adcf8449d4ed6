"""What a net is fed is what the provider gave."""

import numpy as np
import pytest

from gpumodel.net import DataSpec, Shape
from tests.engine.pixel_feeds import CASES, pixel_batch, reader
from tests.helpers.backends import Backend, each, each_device, each_kernel_set, features
from tests.helpers.net_files import around, net_from


@each_kernel_set
@pytest.mark.parametrize("shape", [Shape(1, 5, 19), Shape(3, 31, 22), Shape(4, 3, 1), Shape(17, 1, 1)], ids=str)
@pytest.mark.parametrize("tinted", [False, True])
def test_crop_flip_mean_tint_and_order(backend, shape, tinted):
    random = np.random.default_rng(1)
    tint = random.normal(0, 9, (CASES, shape.channels)).astype(np.float32) if tinted else None
    batch, order = pixel_batch(shape, tint=tint, scale=0.3 if tinted else 1.0), random.permutation(CASES)
    for known in True, False:  # as an image, and as a flat vector
        got = features(reader(backend, shape, known=known), [batch], "data", order=order)
        np.testing.assert_allclose(got, batch.to_matrix().T[order], rtol=1e-6)


@each_kernel_set
@pytest.mark.parametrize(("start", "end"), [(20, 60), (0, 20), (7, 8), (3, 59)])
def test_a_data_layer_reads_its_rows(backend, start, end):
    shape = Shape(3, 4, 5)
    batch, engine = pixel_batch(shape), reader(backend, shape, f"start={start} end={end}")
    for matrix in batch, batch.to_matrix():
        np.testing.assert_array_equal(features(engine, [matrix], "data"), batch.to_matrix()[start:end].T)


@each_device
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, ">i2"])
def test_any_dtype_and_memory_order(backend, dtype):
    shape = Shape(3, 4, 5)
    values = np.random.default_rng(0).integers(200, size=(2 * shape.size, 2 * CASES)).astype(dtype)[::2, ::-2]
    engine = reader(backend, shape)
    for matrix in values, np.ascontiguousarray(values), np.asfortranarray(values):
        matrix.flags.writeable = False
        np.testing.assert_array_equal(features(engine, [matrix], "data"), values.T)


@each_device
def test_resident_pixels_are_never_taken_for_others(backend):
    shape = Shape(3, 4, 5)
    engine = reader(backend, shape)
    for seed in range(4):  # each is freed before the next is made, often at the same address
        batch = pixel_batch(shape, seed, resident=True)
        for _ in range(2):
            np.testing.assert_array_equal(features(engine, [batch], "data"), batch.to_matrix().T)
        del batch


@each(*(Backend(device, plain, precision="bf16") for device in ("cpu", "cuda") for plain in (True, False)))
def test_bf16_rounds_to_nearest_even_and_keeps_a_nan(backend):
    ulp = 2.0**-7
    values = [1 + ulp / 2, 1 + 3 * ulp / 2, 1 + 0.51 * ulp, -1 - 0.49 * ulp, np.inf, np.nan]
    rounded = [1, 1 + 2 * ulp, 1 + ulp, -1, np.inf, np.nan]
    net = net_from(around("[x] type=fc inputs=data outputs=1 useBias=0"), data=DataSpec({0: 6}))
    zeros = [np.zeros((6, 1), np.float32)]
    engine = backend.engine(net, {"x": {"weights": zeros, "weightsInc": zeros}}, 1)
    np.testing.assert_array_equal(features(engine, [np.array([values], np.float32).T], "data"), [rounded])
