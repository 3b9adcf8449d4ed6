"""What only the emulator can arrange: other cards, little memory, a failed capture."""

import gc
import re

import pytest

from gpumodel.engine import TEST, TRAIN, Device, DeviceSettings, EngineError, limits, target_for
from tests.cuda.nets import NET, pixel_batch
from tests.helpers.backends import Backend, arrays_of, run, state_of
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_same_bits

GPU = Backend("cuda")
MIB = 1 << 20


def start(mini=8):
    return GPU.engine(NET, busy_state(NET), mini)


def test_each_case_count_is_captured_once(emulator):
    engine = start()
    before = {what: emulator.count(what) for what in ("captures", "replays")}
    for _ in range(3):
        run(engine, pixel_batch(4 * 7 + 6))
    assert emulator.count("captures") - before["captures"] == 2
    assert emulator.count("replays") - before["replays"] == 3 * 5 - 2


def test_few_graphs_are_kept(emulator):
    engine = start(mini=32)
    before = emulator.count("graphs")
    for cases in range(1, 20):
        assert_same_bits(*(run(engine, pixel_batch(cases), TEST).costs for _ in range(2)))
    assert 0 < emulator.count("graphs") - before <= 8


def test_a_failed_capture_costs_only_time(emulator, capfd):
    def trained():
        engine = start()
        run(engine, pixel_batch(40))
        return arrays_of(state_of(engine, NET))

    expected = trained()
    emulator.set(refusals="capture")
    assert_same_bits(trained(), expected)
    assert capfd.readouterr().err.count("without a CUDA graph") == 1


def test_pixels_stay_while_they_fit_and_make_way_when_they_must(emulator):
    emulator.set(memory=10 * MIB)
    engine = start()
    batches = [pixel_batch(16, resident=True, side=256) for _ in range(3)]  # 3 MiB each
    expected = run(start(), pixel_batch(16, side=256), TEST).costs

    def uploaded_mib(batch):
        before = emulator.count("uploaded")
        costs = run(engine, batch, TEST).costs
        assert costs == expected or batch[1].size != 16
        return (emulator.count("uploaded") - before) // MIB

    assert [uploaded_mib(batch) for batch in batches * 2] == [3, 3, 3, 0, 0, 3]
    assert uploaded_mib(pixel_batch(32, side=256)) == 6
    assert [uploaded_mib(batch) for batch in batches[:2]] == [3, 0]


def test_running_out_of_memory_says_how_much_and_loses_nothing(emulator):
    emulator.set(memory=4 * MIB)
    engine = start()
    expected = run(engine, pixel_batch(24), TEST).costs
    with pytest.raises(
        EngineError, match=r"out of memory: 7 MiB more are needed, and 3 of 4 MiB are free. Use smaller batch"
    ):
        run(engine, pixel_batch(32, side=256), TEST)
    assert run(engine, pixel_batch(24), TEST).costs == expected


def test_a_net_that_is_too_large_is_told_the_minibatch_that_fits(emulator):
    def refusal(mini):
        with pytest.raises(EngineError) as caught:
            start(mini).plan(TRAIN)
        message = str(caught.value)
        del caught  # it holds the engine, and so its memory
        gc.collect()
        return message

    emulator.set(memory=4 * MIB)
    [size] = re.findall(r"out of memory.* MiB with --mini 10000. Use --mini (\d+), which fits", refusal(10000))
    assert f"Use --mini {size}," in refusal(2 * int(size))
    assert run(start(int(size)), pixel_batch(int(size))).complete
    emulator.set(memory=4096)
    assert "do not fit with any --mini" in refusal(8)


def test_the_limits_of_a_card(emulator, monkeypatch):
    monkeypatch.setattr(limits, "GPU_SIDE", 16)
    monkeypatch.setattr(limits, "COPIED_BYTES", MIB)
    device = GPU.open()
    found = limits.measure_limits(device, target_for(device, "bf16"))
    assert (found.flops, found.bytes) == pytest.approx((2 * 16**3 * 1000, 2 * MIB * 1000))  # any op takes 1 ms
    emulator.set(memory=2 * MIB)
    assert limits.measure_limits(device, target_for(device, "bf16")) is None


CARDS = "Pascal 61 200 Turing 75 40 Ada 89 128 Hopper 90 114"


@pytest.mark.parametrize(
    ("number", "expected"), [(-1, (3, "Hopper", True)), (1, (1, "Turing", False)), (2, (2, "Ada", True))]
)
def test_the_choice_of_card(emulator, number, expected):
    emulator.set(cards=CARDS)
    device = Device("cuda", DeviceSettings(gpu=number))
    assert (device.gpu, device.name, device.has_bf16) == expected


@pytest.mark.parametrize(
    ("settings", "number", "message"),
    [
        ({"cards": CARDS}, 4, r"no GPU 4; the GPUs here are 0 \(Pascal, too old\), 1 \(Turing\), 2 \(Ada\), 3"),
        ({"cards": CARDS}, 0, "compute capability 7.5 or more is needed"),
        ({"cards": ""}, -1, "shows no GPU"),
        ({"refusals": "version"}, -1, "is for CUDA 12, but CUDA 13 is needed"),
    ],
)
def test_no_usable_card(emulator, settings, number, message):
    emulator.set(**settings)
    with pytest.raises(EngineError, match=message):
        Device("cuda", DeviceSettings(gpu=number))
