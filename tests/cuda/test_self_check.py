"""The self-check: it passes what is right, finds planted faults, and leaves no trace."""

import json

import numpy as np
import pytest

from gpumodel.engine import TEST, TRAIN, Device, DeviceSettings, Engine, GpuFault, target_for
from gpumodel.engine.reference import Bound
from gpumodel.plan import Purpose
from tests.cuda.nets import NET, pixel_batch
from tests.cuda.running import MINI, Listener, notes_of, trained
from tests.helpers.backends import PLAIN, arrays_of, need_capability_8, run, state_of
from tests.helpers.cases import CASES, busy_state
from tests.helpers.compare import assert_close, assert_same_bits
from tests.helpers.random_nets import random_net
from tests.helpers.trainings import CONV, TRAININGS, batch, classifier, stack, training_net

PRECISIONS = "fp32", "tf32", "bf16", "fp16"


@pytest.fixture(autouse=True)
def verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "gpumodel" / "self-checks"


def start(net=NET, precision="fp32", check="on", mini=MINI, state=None, method=None):
    device = Device("cuda", DeviceSettings(self_check=check, threads=1))
    if precision == "bf16":
        need_capability_8(device)
    engine = Engine(device, net, state or busy_state(net), target_for(device, precision, method=method), mini, seed=1)
    engine.supervisor = Listener()
    return engine


def assert_passed_cleanly(engine):
    [note] = notes_of(engine)
    assert note.startswith("The GPU passed its self-check in")


def assert_trains_as_the_cpu_does(engine):
    assert_close(trained(engine), trained(PLAIN.engine(NET, busy_state(NET), MINI)), 1e-4)


@pytest.mark.parametrize(("number", "name"), list(enumerate(CASES)), ids=list(CASES))
def test_every_layer_passes(card, number, name):
    case = CASES[name]
    engine = start(case.net(), PRECISIONS[number % len(PRECISIONS)], mini=5)
    run(engine, case.matrices(5))
    assert_passed_cleanly(engine)


@pytest.mark.parametrize(("number", "name"), list(enumerate(TRAININGS)), ids=list(TRAININGS))
def test_every_update_rule_passes(card, number, name):
    engine = start(training_net(name), PRECISIONS[number % len(PRECISIONS)], mini=12)
    run(engine, batch(12))
    assert_passed_cleanly(engine)


@pytest.mark.parametrize("seed", range(12))
def test_random_nets_pass(card, seed):
    net, matrices = random_net(seed, 2 * MINI - 1)
    engine = start(net, PRECISIONS[seed % len(PRECISIONS)])
    run(engine, matrices)
    assert_passed_cleanly(engine)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_changes_no_bit(card, precision):
    def session(check):
        engine = start(precision=precision, check=check)
        tests = {f"test {n}": run(engine, pixel_batch(11), TEST).costs["cost"] for n in range(2)}
        return tests | trained(engine, 2 * MINI + 3) | trained(engine, 5), engine.loss_scale

    (expected, scale), *checked = map(session, ("off", "on", "on"))  # the last has its verdicts remembered
    for got, its_scale in checked:
        assert_same_bits(got, expected)
        assert its_scale == scale


@pytest.mark.parametrize("kind", ["idle", "index", "nan", "launch"])
@pytest.mark.parametrize(
    ("target", "op"),
    [
        ("LoadPixel", "load"),
        ("MappedPool", "conv+pool of layers 'conv1', 'pool'"),
        ("FindMoments", "moments+track_moments of layer 'norm'"),
        ("NormaliseGrad", "batch_norm_grad of layer 'norm'"),
        ("WideUpdate", "update of layers"),
        ("cuDNN", "conv+pool of layers 'conv1', 'pool'"),
        ("cuBLASLt", "conv+dropout of layers 'local', 'drop'"),
    ],
)
def test_a_faulty_kernel_is_named_and_passed_over(emulator, kind, target, op):
    emulator.plant(f"{kind}:{target}")
    engine = start()
    assert_trains_as_the_cpu_does(engine)
    first, *_, last = notes_of(engine)
    assert f"for {op}" in first and "\n" not in first and "passed" in last
    assert ("failed" if kind == "launch" else "disagrees with the CPU") in first


@pytest.mark.parametrize("kind", ["idle", "index", "nan", "launch"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_faults_show_through_the_rounding_of_16_bits(emulator, kind, precision):
    expected = trained(start(precision=precision, check="off", method="patches"))
    emulator.plant(f"{kind}:PoolDescent", f"{kind}:WeightedSum")  # the second makes the weights' copies
    engine = start(precision=precision, method="patches")
    assert_same_bits(trained(engine), expected)
    assert {"combine", "pool_grad", "pool_grad+sum_rows"} == {
        text.split(" for ")[1].split()[0] for text in notes_of(engine)[:-1]
    }


@pytest.mark.parametrize("kind", ["idle", "index", "nan"])
@pytest.mark.parametrize("target", ["ConvolveTiles<false>", "ConvolveTiles<true>", "SumWeightTiles"])
def test_a_faulty_convolution_of_ours_gives_way_to_the_libraries(emulator, kind, target):
    run(engine := start(precision="bf16", check="afresh"), pixel_batch(MINI))
    assert_passed_cleanly(engine)
    emulator.plant(f"{kind}:{target}")
    costs = run(engine := start(precision="bf16", check="afresh"), pixel_batch(MINI)).costs
    *findings, last = notes_of(engine)
    assert findings and all("mma" in text and "disagrees with the CPU" in text for text in findings)
    assert "passed" in last and np.isfinite(costs["cost"]).all()


def test_a_convolution_steps_down_through_patches_to_plain(emulator):
    def first_kernel(*faults):
        emulator.plant(*faults)
        assert_trains_as_the_cpu_does(engine := start(check="afresh"))
        ops = zip(engine.plan(TRAIN).ops, engine.timings(TRAIN), strict=True)
        return next(name for op, (name, _) in ops if op.kind == "conv")

    assert first_kernel().startswith("cuDNN")
    assert first_kernel("index:cuDNN").startswith("patches")
    assert first_kernel("index:cuDNN", "nan:GatherPatches") == "plain"


@pytest.mark.parametrize("fault", ["idle:graph", "launch:graph", "unordered:graph"])
def test_a_faulty_graph_gives_way_to_one_stream(emulator, fault):
    emulator.plant(fault)
    assert_trains_as_the_cpu_does(engine := start())
    assert "CUDA graph" in notes_of(engine)[0]


@pytest.mark.parametrize(
    ("faults", "place"),
    [
        (["idle:kernel"], "'plain' for load"),
        (["nan:MappedPool", "index:Plain<gm::Pool"], "'plain' for pool of layer 'pool'"),
        (["idle:WideUpdate", "idle:Plain<gm::Update"], "'plain' for update"),
        (["idle:Plain<gm::Store"], "'plain' for store"),
        (["idle:Advance"], "'plain' for load"),
    ],
)
def test_a_gpu_that_nothing_mends_is_refused_with_its_state_whole(emulator, faults, place):
    engine = start()
    before = arrays_of(state_of(engine, NET))
    emulator.plant(*faults)
    with pytest.raises(GpuFault, match=f"{place}.* disagrees with the CPU, and the op has no other"):
        run(engine, pixel_batch(3 * MINI))
    assert_same_bits(arrays_of(state_of(engine, NET)), before)


@pytest.mark.parametrize("target", ["NormaliseGrad", "graph"])
def test_the_start_after_an_illegal_address_goes_another_way(emulator, target):
    emulator.plant(f"illegal:{target}")
    with pytest.raises(GpuFault, match="started again"):
        run(start(), pixel_batch(3 * MINI))
    emulator.clear_sticky_error()
    assert_trains_as_the_cpu_does(engine := start())
    assert "failed" in notes_of(engine)[0]


def test_prediction_is_checked(emulator):
    purpose = Purpose(training=False, features=("p",))
    expected = run(start(check="off"), pixel_batch(3), purpose).features
    emulator.plant("index:Head")
    engine = start()
    assert_close(run(engine, pixel_batch(3), purpose).features, expected, 1e-5)
    assert "for conv+softmax+cost of layers 'scores', 'p', 'cost'" in notes_of(engine)[0]


def test_each_case_count_is_checked(emulator):
    run(engine := start(), pixel_batch(MINI))
    assert_passed_cleanly(engine)
    emulator.plant("nan:cuDNN")
    assert np.isfinite(run(engine, pixel_batch(3)).costs["cost"]).all()
    assert "cuDNN" in notes_of(engine)[0]


def test_weights_of_zero_hide_no_fault(emulator):
    state = busy_state(NET)
    state["scores"]["weights"][0][...] = 0
    emulator.plant("index:PoolDescent")
    run(engine := start(state=state), pixel_batch(MINI))
    assert "for pool_grad" in notes_of(engine)[0]


def test_denormals_are_no_fault(card):
    """Far below 0 these neurons give values too small to be normal, among which a pool finds its winners."""
    net = classifier(stack(f"{CONV} initW=40 neuron=logistic", "type=pool pool=max sizeX=2 stride=2"))
    state = busy_state(net)
    state["a"]["weights"][0] /= np.abs(state["a"]["weights"][0]).max()
    state["a"]["biases"][...] = -87
    run(engine := start(net, state=state), batch(MINI))
    assert_passed_cleanly(engine)


def test_muon_is_checked_to_its_end_in_a_large_minibatch(card):
    run(engine := start(classifier(stack(CONV, CONV), "[DEFAULT] optimizer=muon"), mini=100), batch(100))
    assert_passed_cleanly(engine)


@pytest.mark.parametrize("victim", ["its input", "weights that no op writes"])
def test_a_kernel_that_writes_outside_its_result_is_found(emulator, monkeypatch, victim):
    purpose, try_step = (TRAIN if victim == "its input" else TEST), Device.try_step
    engine = start(check="afresh")
    ops = engine.plan(purpose).ops
    culprit = next(op for op in ops if op.kind == "batch_norm")

    def stray(device, program, index, batch):
        try_step(device, program, index, batch)
        if index >= 0 and ops[index] is culprit and engine.timings(purpose)[index][0] != "plain":
            if purpose is TRAIN:
                device.write_work(program, culprit.reads["x"].offset, np.ones(3, np.float32))
            else:
                device.write_state(culprit.reads["scale"].offset, np.ones(3, np.float32))

    monkeypatch.setattr(Device, "try_step", stray)
    assert run(engine, pixel_batch(MINI), purpose).costs["cost"] == pytest.approx(
        run(start(check="off"), pixel_batch(MINI), purpose).costs["cost"], rel=1e-5
    )
    finding, passed = notes_of(engine)
    assert "for batch_norm of layer 'norm' writes outside its result" in finding and "passed" in passed


def test_the_weights_outlive_a_gpu_that_is_lost_in_a_later_check(emulator):
    run(engine := start(), pixel_batch(MINI))
    before = arrays_of(state_of(engine, NET))
    emulator.plant("illegal:MappedPool")
    with pytest.raises(GpuFault, match="started again"):
        run(engine, pixel_batch(MINI), TEST)
    assert_same_bits(arrays_of(state_of(engine, NET)), before)


def test_a_step_that_cannot_be_captured_is_a_finding(emulator):
    emulator.set(refusals="capture")
    assert_trains_as_the_cpu_does(engine := start())
    assert "could not be captured" in notes_of(engine)[0]


def test_a_check_that_the_host_has_no_room_for_is_said_to_be_left_out(emulator, monkeypatch):
    monkeypatch.setattr("gpumodel.engine.self_check.usable_memory", lambda: 1000)
    run(engine := start(), pixel_batch(MINI))
    [note] = notes_of(engine)
    assert "not checked in full" in note and "host's memory" in note


@pytest.mark.parametrize(("method", "place"), [("patches", "of layer 'conv1'"), (None, "of layer 'norm'")])
def test_an_overflow_of_fp16_is_named_with_its_cure(emulator, method, place):
    """Our own convolution takes the load too, so the first kernel to meet the overflow is the next."""
    images, labels = pixel_batch(MINI)
    run(engine := start(precision="fp16", method=method), [images.to_matrix() * 1e5, labels])
    [note] = notes_of(engine)
    assert f"{place} met a NaN or an infinity" in note and "--precision fp32" in note


def test_a_nan_in_the_data_is_no_fault_and_no_pass(emulator):
    images, labels = pixel_batch(MINI)
    floats = images.to_matrix()
    floats[0, 0] = np.nan
    engine = start()
    assert np.isnan(run(engine, [floats, labels]).costs["cost"][0])
    [note] = notes_of(engine)
    assert "not checked in full" in note
    run(engine := start(), [images.to_matrix(), labels])
    assert_passed_cleanly(engine)


def test_a_verdict_holds_for_one_card_one_set_of_libraries_and_one_plan(emulator):
    def is_remembered(**changes):
        run(engine := start(**changes), pixel_batch(MINI))
        return "earlier" in notes_of(engine)[-1]

    assert [is_remembered(), is_remembered(), is_remembered(check="afresh")] == [False, True, False]
    assert not is_remembered(precision="tf32")
    for change in {"cards": "Other 90 132"}, {"cudnn": 92000}, {"cublas": 130200}:
        emulator.set(**change)
        assert [is_remembered(), is_remembered()] == [False, True]


def test_a_remembered_fault_is_passed_over_and_said_again(emulator):
    emulator.plant("nan:NormaliseGrad")
    assert_trains_as_the_cpu_does(first := start())
    assert_trains_as_the_cpu_does(second := start())
    finding, passed = notes_of(second)
    assert finding.startswith(notes_of(first)[0]) and "delete" in finding and "earlier" in passed


@pytest.mark.parametrize(
    "damage", [{"version": 1}, {"rejected": [0]}, {"rejected": None}, {"passed": []}, "{", "[]"], ids=str
)
def test_a_damaged_verdict_is_made_anew(emulator, verdicts, damage):
    run(start(), pixel_batch(MINI))
    [file] = verdicts.iterdir()
    file.write_text(damage if isinstance(damage, str) else json.dumps(json.loads(file.read_text()) | damage))
    run(engine := start(), pixel_batch(MINI))
    assert_passed_cleanly(engine)


def test_it_needs_no_cache(emulator, verdicts):
    verdicts.parent.write_text("not a folder")
    run(engine := start(), pixel_batch(MINI))
    assert_passed_cleanly(engine)


@pytest.mark.parametrize("check", ["on", "off"])
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"refusals": "cudnn"}, "layers 'conv1', 'conv2': cuDNN has no engine"),
        ({"refusals": "cublas"}, "layers 'local', 'scores': cuBLASLt has no algorithm"),
        ({"cudnn_status": 4000}, "layers 'conv1', 'conv2': cuDNN"),
        ({"cublas_status": 13}, "layers 'local', 'scores': cuBLASLt failed"),
    ],
)
def test_no_fallback_is_silent(emulator, setting, words, check):
    emulator.set(**setting)
    assert_trains_as_the_cpu_does(engine := start(check=check))
    assert notes_of(engine)[0].startswith(f"Slower kernels run {words}")


@pytest.mark.parametrize("wrong", [0, 1.5, np.nan, np.inf])
def test_one_wrong_value_in_a_million_shows(wrong):
    wanted = np.random.default_rng(0).standard_normal(1 << 20).astype(np.float32)
    wanted[-1] = 1
    got = wanted * np.float32(1 + 2**-8)
    assert Bound(0.03).holds(got, wanted)
    got[-1] = wrong
    assert not Bound(0.03).holds(got, wanted)
