"""Comparisons of sets of arrays, by name."""

import numpy as np

# An array that should cancel to nothing is measured against this share of the largest beside it.
FLOOR = 0.02
NOISE_FACTOR = 3


def _size(array, precision):
    # In bf16, a rounding can tip single values over a kink, so the root mean square counts.
    return np.abs(array).max() if precision == "fp32" else np.sqrt(np.mean(np.square(array, dtype=float)))


def assert_close(got, expected, tolerance, precision="fp32", context="", unrounded=None):
    """Each array's error, relative to its size, is within the tolerance. A NaN is not.

    `unrounded` are the expected arrays in fp32. Where a sum cancels, rounding alone may take 16 bits beyond the
    tolerance, and then an error may be a few times what it is in `expected` itself.
    """
    assert expected and got.keys() == expected.keys()
    floor = FLOOR * max(_size(array, precision) for array in expected.values())
    for name, array in expected.items():
        assert np.shape(got[name]) == np.shape(array)
        error, size = _size(np.subtract(got[name], array), precision), max(_size(array, precision), floor)
        noise = _size(np.subtract(unrounded[name], array), precision) if unrounded else 0
        assert error <= max(tolerance * size, NOISE_FACTOR * noise), (
            f"{name} is off by {error:.3g} in {size:.3g} {context}"
        )


def assert_costs_close(got, expected, tolerance, precision):
    """In bf16 a rounding can swap two nearly equal scores, which moves a count of errors by a whole case."""
    if precision == "bf16":
        assert np.abs(np.subtract(got["cost"][1:], expected["cost"][1:])).max() <= 1
        got, expected = (costs | {"cost": costs["cost"][:1]} for costs in (got, expected))
    assert_close(got, expected, tolerance, precision)


def assert_same_bits(got, expected):
    assert expected and got.keys() == expected.keys()
    for name, array in expected.items():
        assert np.isfinite(array).all()
        np.testing.assert_array_equal(got[name], array, err_msg=str(name))
