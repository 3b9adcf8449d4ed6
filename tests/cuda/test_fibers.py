"""The emulator's blocks, warps and shared memory, and the mistakes in a kernel that they bring out: see probes.cu."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cuda.building import make
from tests.cuda.emulation import BUILD, MAKEFILE

BLOCKS, THREADS = 6, 96
THREAD = np.tile(np.arange(THREADS), (BLOCKS, 1))
PASSED_ON = 3 * ((THREAD - 32) % THREADS)


@pytest.fixture(scope="module")
def library():
    make(MAKEFILE, "cuda-probes", BUILD)
    library = ctypes.CDLL(str(BUILD / "libprobes.so"))
    library.run_probe.restype = ctypes.c_char_p
    return library


@pytest.fixture
def probe(library, monkeypatch):
    def run(name, blocks=BLOCKS, threads=THREADS, seed=0):
        """What each thread gave."""
        monkeypatch.setenv("EMULATED_SEED", str(seed))
        results = np.full((blocks, threads), -1, np.float32)
        with ThreadPoolExecutor() as engine:  # a new thread, as each engine has
            error = engine.submit(library.run_probe, name.encode(), blocks, threads, results.ctypes).result()
        library.emulator_clear_sticky_error()
        if error:
            raise RuntimeError(error.decode())
        return results

    return run


@pytest.mark.parametrize("threads", [1, 33, 256, 1024])
def test_every_thread_runs(probe, threads):
    np.testing.assert_array_equal(probe("place", 3, threads), np.arange(threads) + 1000 * np.arange(3)[:, None])


def test_blocks_warps_and_lanes_run_in_an_order_that_the_seed_gives(probe):
    def turns(seed):
        found = probe("turn", seed=seed)
        return (found - found.min()).reshape(BLOCKS, -1, 32)

    first, second = turns(0), turns(1)
    np.testing.assert_array_equal(turns(0), first)
    assert sorted(first.flat) == list(range(first.size))
    for level in np.s_[:, 0, 0], np.s_[:, :, 0], np.s_[0, 0]:
        assert (first[level].argsort() != second[level].argsort()).any()


@pytest.mark.parametrize("threads", [32, 96, 256])
def test_a_team_gives_each_of_its_threads_the_sum(probe, threads):
    assert (probe("reduce", threads=threads) == 3 * sum(range(1000))).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_missing_barrier_shows_in_every_block(probe, seed):
    np.testing.assert_array_equal(probe("both barriers", seed=seed), PASSED_ON)
    for name in "no barrier after writing", "no barrier after reading":
        assert (probe(name, seed=seed) != PASSED_ON).any(axis=1).all()


@pytest.mark.parametrize("seed", range(5))
def test_shared_memory_holds_nans_until_its_own_block_writes_it(probe, seed):
    results = probe("unwritten", seed=seed)
    assert (results[0] == 1).all() and np.isnan(results[1:]).all()


@pytest.mark.parametrize("name", ["shuffle", "shuffle in halves"])
def test_a_shuffle_exchanges_values(probe, name):
    np.testing.assert_array_equal(probe(name), THREAD ^ 5)


def test_a_lane_outside_the_mask_gives_a_nan(probe):
    assert np.isnan(probe("shuffle across halves")).all()


@pytest.mark.parametrize(
    ("name", "threads", "message"),
    [
        ("barrier for some", THREADS, "not every thread of a block reaches a barrier"),
        ("two barriers", THREADS, "wait at different barriers"),
        ("shuffle for some", THREADS, "not every lane of its mask"),
        ("shuffle with two masks", THREADS, "not every lane of its mask"),
        ("shuffle outside the mask", THREADS, "not in the mask"),
        ("overrun", 32, "shared memory is overrun"),
        ("ldmatrix without a barrier", 32, "a barrier is missing after a write"),
        ("store after a read", 32, "a barrier is missing"),
        ("copy without waiting", 32, "used before the copy into it is waited for"),
        ("copy with the barrier first", 32, "used before the copy into it is waited for"),
        ("copy twice", 32, "used before the copy into it is waited for"),
        ("copy and end", 32, "ends before it has waited"),
        ("copy what changes", 32, "source changes"),
        ("copy misaligned", 32, "source is misaligned"),
        ("reduce", 40, "not every lane of its mask"),
    ],
)
def test_what_is_undefined_is_an_error_that_the_next_kernel_survives(probe, name, threads, message, capfd):
    with pytest.raises(RuntimeError, match="running the net: an illegal instruction"):
        probe(name, threads=threads)
    assert message in capfd.readouterr().err
    np.testing.assert_array_equal(probe("both barriers"), PASSED_ON)
    assert (probe("copy") == 7).all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("allocate in a capture", "while allocating: operation not permitted when stream is capturing"),
        ("free in a capture", "a previous error during capture"),
        ("wait for another thread's capture", "not permitted when stream is capturing"),
        ("wait for a captured event", "not permitted when stream is capturing"),
        ("use a stream from another card", "invalid resource handle"),
        ("read the card's memory", "out of reach"),
    ],
)
def test_what_a_driver_refuses_is_refused(probe, name, message):
    probe("capture nothing")
    with pytest.raises(RuntimeError, match=message):
        probe(name)


@pytest.mark.parametrize(("blocks", "threads"), [(0, 32), (1, 0), (1, 1025)])
def test_a_bad_configuration_is_refused(probe, blocks, threads):
    with pytest.raises(RuntimeError, match="launching a kernel: invalid configuration"):
        probe("place", blocks, threads)


def places(thread_strides, value_shape, value_strides):
    """[value][lane] of a layout as CUTLASS states it, whose threads are 4 by 8. The model follows the PTX manual."""
    lanes = np.dot(thread_strides, np.unravel_index(range(32), (4, 8), order="F"))
    values = np.dot(value_strides, np.unravel_index(range(np.prod(value_shape)), value_shape, order="F"))
    return values[:, None] + lanes


def test_mma_has_the_fragments_that_cutlass_gives_it(probe):
    a, b, lanes = np.zeros(16 * 16), np.zeros(8 * 16), np.arange(32)
    a[places((32, 1), (2, 2, 2), (16, 8, 128))] = (8 * lanes + np.arange(8)[:, None]) % 13
    b[places((16, 1), (2, 2), (8, 64))] = (4 * lanes + np.arange(4)[:, None]) % 7
    product = a.reshape(16, 16, order="F") @ b.reshape(8, 16, order="F").T
    np.testing.assert_array_equal(probe("mma", 4, 32), 1 + product.ravel("F")[places((32, 1), (2, 2), (16, 8))])


def test_so_has_ldmatrix(probe):
    np.testing.assert_array_equal(probe("ldmatrix", 8, 32), places((2, 8), (2, 4), (1, 64)))
    np.testing.assert_array_equal(probe("ldmatrix transposed", 8, 32), places((16, 1), (2, 4), (8, 64)))


def test_a_copy_without_a_source_gives_zeros(probe):
    assert (probe("copy zeros") == 0).all()


@pytest.mark.parametrize(
    ("name", "conflicts"),
    [("ldmatrix", 0), ("ldmatrix down a bank", 4 * 7), ("words two apart", 1), ("one word for all", 0)],
)
def test_bank_conflicts_are_counted(probe, library, monkeypatch, name, conflicts):
    monkeypatch.setenv("EMULATED_BANKS", "1")
    before = library.emulator_count(b"bank conflicts")
    probe(name, 1, 32)
    assert library.emulator_count(b"bank conflicts") - before == conflicts
