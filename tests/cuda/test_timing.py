"""The card decides: planted times and faults show what it takes, and that a run keeps to that."""

import itertools
import json
import math
import shutil

import numpy as np
import pytest

from gpumodel.engine import TEST, TRAIN, Device, DeviceSettings, Engine, GpuFault, target_for, timing
from gpumodel.engine.self_check import CRAMPED
from tests.cuda.nets import NET, pixel_batch
from tests.cuda.running import A100, MINI, Listener, command, notes_of, trained
from tests.helpers import running
from tests.helpers.backends import arrays_of, run
from tests.helpers.cases import busy_state
from tests.helpers.compare import assert_same_bits
from tests.helpers.trainings import CONV, batch, classifier, stack

pytestmark = pytest.mark.usefixtures("small_project")

# In microseconds. Ours take 10 a launch. In tf32 only the first engine rounds its factors, so their results differ.
FIRST_ENGINE = {"eng6": 300, "eng7": 400, "algo0": 700, "algo1": 800, "kernel": 10}
SECOND_ENGINE = FIRST_ENGINE | {"eng7": 200}
SECOND_ALGORITHM = FIRST_ENGINE | {"algo1": 600}
PATCHES = FIRST_ENGINE | {"algo0": 100}
LARGE_PATCHES = classifier(stack("type=conv filters=2 filterSize=31 padding=15 initW=0.01", CONV))


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    """The emulator is slow, and its planted times need no long rounds."""
    monkeypatch.setattr(timing, "SECONDS", math.inf)
    monkeypatch.setattr(timing, "MOST_REPEATS", 2)


def start(net=NET, check="on", times=True, choices=None, mini=MINI, precision="tf32"):
    device = Device("cuda", DeviceSettings(self_check=check, time_kernels=times, threads=1))
    engine = Engine(device, net, busy_state(net), target_for(device, precision), mini, 1, kernel_choices=choices)
    engine.supervisor = Listener()
    return engine


def decided(**settings):
    run(engine := start(**settings), pixel_batch(MINI))
    return engine


def kernels(engine, layer, purpose=TRAIN):
    """Of the layer's products."""
    ops = zip(engine.plan(purpose).ops, engine.timings(purpose), strict=True)
    return [name for op, (name, _) in ops if op.layer == layer and op.kind.startswith("conv")]


def all_on(word, engine, layer="conv2"):
    return [word in name for name in kernels(engine, layer)] == [True] * 3


def candidates(engine):
    [names] = [names for sizes in engine.kernel_choices["steps"].values() for names in sizes.values()]
    return names


def has_timed(engine):
    return any("timed" in note for note in notes_of(engine))


def clear_cache():
    shutil.rmtree("cache/gpumodel")


@pytest.mark.parametrize(("times", "word"), [(FIRST_ENGINE, "eng6"), (SECOND_ENGINE, "eng7"), (PATCHES, "cuBLASLt")])
def test_the_fastest_wins(emulator, times, word):
    emulator.plant_times(times)
    engine = decided()
    assert all_on(word, engine)
    timed, passed = notes_of(engine)
    assert "timed" in timed and "passed" in passed


def test_a_later_algorithm_of_cublaslt_can_win(emulator):
    emulator.plant_times(SECOND_ALGORITHM)
    engine = decided()
    ops = zip(engine.plan(TRAIN).ops, candidates(engine), strict=True)
    names = [name for op, name in ops if op.layer == "local" and op.kind.startswith("conv")]
    assert [name.startswith("cuBLASLt 2") for name in names] == [True] * 3


@pytest.mark.parametrize("fused", [False, True])
def test_a_fused_kernel_must_beat_its_ops_one_by_one(emulator, fused):
    updates = [place for place, op in enumerate(start().plan(TRAIN).ops) if op.kind == "update" and op.joined]
    emulator.plant_times({"gm_update, 1>": 10, "Several": 15 if fused else 10 * len(updates) + 15} | FIRST_ENGINE)
    names = candidates(decided())
    assert len(updates) > 2 and {names[place] == "" for place in updates} == {fused}


def first_layer():
    """The candidates that load the images, convolve them and pool the result, in bf16."""
    run(engine := start(precision="bf16"), pixel_batch(MINI), TEST)
    assert "passed" in notes_of(engine)[-1]
    ops = engine.plan(TEST).ops
    conv = next(place for place, op in enumerate(ops) if op.kind == "conv")
    assert [op.kind for op in ops[conv - 1 : conv + 2]] == ["load", "conv", "pool"]
    return candidates(engine)[conv - 1 : conv + 2]


@pytest.mark.parametrize(("microseconds", "wins"), [(315, True), (325, False)])
def test_a_convolution_of_ours_must_beat_cudnns_whole_chain(emulator, microseconds, wins):
    emulator.plant_times({"ConvolveTiles": microseconds} | FIRST_ENGINE)  # the chain takes 10 + 300 + 10
    load, conv, pool = first_layer()
    assert (load.startswith("load + mma"), conv.startswith("cuDNN"), pool) == (wins, not wins, "")


def test_each_tiling_is_timed_and_any_can_win(emulator, monkeypatch):
    emulator.plant_times(FIRST_ENGINE)
    time_kernel, tilings = Device.time_kernel, {}

    def later_is_faster(device, program, trial, batch):
        name = device.candidates(program, MINI, trial.op)[trial.candidate].name
        if name.startswith("load + mma") and name.endswith("pool"):
            return time_kernel(device, program, trial, batch) / tilings.setdefault(name, len(tilings) + 1)
        return time_kernel(device, program, trial, batch)

    monkeypatch.setattr(Device, "time_kernel", later_is_faster)
    chosen = first_layer()
    assert len(tilings) > 1 and chosen == [list(tilings)[-1], "", ""]


def test_a_tiling_that_is_fast_but_wrong_gives_way_to_cudnn(emulator):
    emulator.plant_times(FIRST_ENGINE)
    emulator.plant("idle:ConvolveTiles")
    assert first_layer()[1].startswith("cuDNN")


def test_products_that_there_is_no_time_for_stay_with_the_libraries(emulator, monkeypatch):
    monkeypatch.setattr(timing, "SECONDS", 0)
    names = candidates(engine := decided(check="off", precision="bf16"))
    assert not has_timed(engine) and not any("mma" in name for name in names)
    assert any("mma" in name for name, _ in decided(check="off", times=False, precision="bf16").timings(TRAIN))


@pytest.mark.parametrize("fault", ["index", "launch"])
def test_one_that_is_fast_but_wrong_gives_way_to_the_next_fastest(emulator, fault):
    emulator.plant_times(FIRST_ENGINE | {"eng7": 50, "algo0": 100})
    emulator.plant(f"{fault}:eng7")
    for engine in decided(), decided():  # the second from the cache
        assert all_on("cuBLASLt", engine) and "GPU self-check: the kernel 'cuDNN" in notes_of(engine)[0]


@pytest.mark.parametrize("target", ["algo1", "graph"])
def test_the_start_after_an_illegal_address_goes_another_way(emulator, target):
    emulator.plant(f"illegal:{target}")
    net = classifier("[b] inputs=data type=neuron neuron=tanh[1,1]")  # with one product
    with pytest.raises(GpuFault, match="started again"):
        run(start(net), batch(MINI), TEST)
    emulator.clear_sticky_error()
    run(engine := start(net), batch(MINI), TEST)
    assert {"algo1": "'cuBLASLt 2'", "graph": "CUDA graph"}[target] in notes_of(engine)[0]


@pytest.mark.parametrize("setting", [{"refusals": "capture"}, {"faults": "launch:graph"}])
def test_a_graph_that_fails_is_blamed_on_no_kernel(emulator, setting):
    emulator.set(**setting)
    [finding] = [note for note in notes_of(decided()) if "GPU self-check:" in note]
    assert "CUDA graph" in finding


def test_timing_leaves_no_trace(card):
    expected = trained(engine := start(check="off"))
    assert has_timed(engine)
    assert_same_bits(trained(engine := start(check="off")), expected)
    assert not has_timed(engine)


def test_without_timing_the_first_candidates_are_taken_whatever_the_cache_says(emulator):
    emulator.plant_times(SECOND_ENGINE)
    assert all_on("eng7", decided())
    assert all_on("eng6", engine := decided(times=False)) and not engine.kernel_choices


def test_equal_shapes_and_near_case_counts_are_timed_once(emulator):
    def timed(layers, cases):
        names = ["data", *"cdefg"[: layers - 1], "b"]
        net = classifier(" ".join(f"[{name}] inputs={below} {CONV}" for below, name in itertools.pairwise(names)))
        run(engine := start(net, check="off", mini=16), batch(cases))
        clear_cache()
        return engine._self_check._timer.candidates

    updates = 2 * 2 * 2  # the candidates that two more layers add to the join of the updates
    assert timed(4, 16) == timed(4, 31) and 0 <= timed(6, 16) - timed(4, 16) <= updates


def test_the_time_goes_to_the_dearest_first_and_is_spent_only_once(emulator, monkeypatch):
    net, clock = classifier(stack(CONV, "type=conv filters=64 filterSize=9 padding=4 initW=0.01")), itertools.count()
    emulator.plant_times(SECOND_ENGINE)
    monkeypatch.setattr(timing, "perf_counter", lambda: float(next(clock)))
    monkeypatch.setattr(timing, "SECONDS", 8)
    for is_first in True, False:
        run(engine := start(net), batch(MINI), TEST)
        assert "eng7" in kernels(engine, "b", TEST)[0] and "eng6" in kernels(engine, "a", TEST)[0]
        assert has_timed(engine) == is_first


def test_loading_the_libraries_takes_none_of_the_time(emulator, monkeypatch):
    emulator.plant_times(SECOND_ENGINE)
    launched, try_step = set(), Device.try_step

    def slow_at_first(device, program, op, batch):
        launched.add(op)
        try_step(device, program, op, batch)

    monkeypatch.setattr(Device, "try_step", slow_at_first)
    monkeypatch.setattr(timing, "perf_counter", lambda: 60.0 * len(launched))
    monkeypatch.setattr(timing, "SECONDS", 10)
    assert all_on("eng7", decided(check="off"))


def test_a_candidate_that_there_is_no_room_for_is_left_out(emulator):
    emulator.plant_times(PATCHES)
    emulator.set(memory=1 << 20)
    run(engine := start(LARGE_PATCHES, check="off"), batch(MINI), TEST)
    assert "cuDNN" in kernels(engine, "a", TEST)[0] and CRAMPED not in notes_of(engine)


def test_the_first_candidates_run_if_the_fastest_no_longer_fit(emulator):
    emulator.plant_times(PATCHES)
    for mebibytes, word in (100, "cuBLASLt"), (1, "cuDNN"):
        emulator.set(memory=mebibytes << 20)
        run(engine := start(LARGE_PATCHES, check="off"), batch(MINI), TEST)
        assert word in kernels(engine, "a", TEST)[0]
    assert notes_of(engine) == [CRAMPED] and any(name.startswith("cuDNN") for name in candidates(engine))


def test_predictions_of_near_case_counts_share_their_times(emulator):
    emulator.plant_times(SECOND_ENGINE)
    for cases, is_new in (5, True), (7, False), (3, True):
        run(engine := start(check="off"), pixel_batch(cases), TEST)
        assert has_timed(engine) == is_new
        assert "eng7" in kernels(engine, "conv2", TEST)[0]  # of the step that ran, though it is not a full one


@pytest.mark.parametrize("damage", ["cut", "version", "value"])
def test_a_damaged_cache_costs_only_time(emulator, tmp_path, damage):
    emulator.plant_times(SECOND_ENGINE)
    expected = candidates(decided(check="off"))
    for file in (tmp_path / "cache/gpumodel/kernel-times").iterdir():
        stored = json.loads(file.read_text())
        stored["version"] += damage == "version"
        stored["times"][0] |= {"cuDNN": -1.0} if damage == "value" else {}
        file.write_text(json.dumps(stored)[: -1 if damage == "cut" else None])
    engine = decided(check="off")
    assert candidates(engine) == expected and has_timed(engine)


def test_an_engine_that_is_given_the_choices_needs_no_timing_even_for_new_case_counts(emulator):
    def story(engine):
        return trained(engine, 2 * MINI) | trained(engine, MINI - 2)

    emulator.plant_times(SECOND_ENGINE)
    expected = story(start())
    choices = decided().kernel_choices
    clear_cache()
    emulator.plant_times(FIRST_ENGINE)
    assert_same_bits(story(engine := start(choices=choices)), expected)
    assert not has_timed(engine)


RUN = f"{running.NEW_RUN} --device cuda --precision tf32 --mini 25"


def weights(folder):
    return np.concatenate([np.ravel(x) for x in arrays_of(running.saved(folder)["layers"]).values()])


def test_a_resume_repeats_the_run_without_the_cache_on_a_card_that_now_times_otherwise(emulator, tmp_path):
    (tmp_path / "scheme.cfg").write_text("[fast]\nepochs=1\n[slow]\nepochs=1\nrate=0.5\n")  # which starts a new engine
    emulator.plant_times(SECOND_ENGINE)
    running.run(f"{RUN} --scheme scheme.cfg --epochs 2 --save-file whole")
    running.run(f"{RUN} --scheme scheme.cfg")
    clear_cache()
    emulator.plant_times(FIRST_ENGINE)
    running.run("-f run --device cuda --epochs 2")
    running.assert_same_run("run", "whole")
    running.run(f"{RUN} --scheme scheme.cfg --epochs 2 --save-file other")
    assert not np.array_equal(weights("other"), weights("whole"))


def test_runs_that_time_nothing_repeat_from_scratch(emulator):
    for name, times in ("run", FIRST_ENGINE), ("other", SECOND_ENGINE):
        emulator.plant_times(times)
        running.run(f"{RUN} --time-kernels 0 --save-file {name}")
        running.run(f"-f {name} --device cuda --epochs 2")
        clear_cache()
    running.assert_same_run("run", "other")


def _newer(choices):
    choices["version"] += 1


def _renamed(choices):
    for sizes in choices["steps"].values():
        for names in sizes.values():
            names[:] = [name.replace("cuDNN", "gone") for name in names]


@pytest.mark.parametrize(
    ("setting", "edit", "words"),
    [
        ({}, None, None),
        ({"cards": A100}, None, "and this is A100 (sm_80) with"),
        ({"cudnn": 92000}, None, "and this is Emulated (sm_90) with cuDNN 92000"),
        ({}, _newer, "cannot read"),
        ({}, _renamed, "no longer offers"),
    ],
)
def test_a_resume_says_when_it_cannot_keep_its_kernels(emulator, setting, edit, words):
    choices = decided(check="off").kernel_choices
    emulator.set(**setting)
    if edit:
        edit(choices)
    warnings = [note for note in notes_of(decided(check="off", choices=choices)) if "cannot keep" in note]
    assert [words in warning for warning in warnings] == [True] * bool(words)
    assert not any("cannot keep" in note for note in notes_of(decided(check="off", choices=choices)))


@pytest.mark.slow
def test_ranks_take_the_same_kernels_and_resume_with_them(emulator, tmp_path, monkeypatch):
    pytest.importorskip("mpi4py")
    emulator.set(cards=f"{A100} {A100}")
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nif os.environ.get('OMPI_COMM_WORLD_RANK') == '1': os.environ['EMULATED_TIMES'] = '1:eng6;9:c'\n"
        "from gpumodel.engine import timing\ntiming.SECONDS, timing.MOST_REPEATS = 1e9, 2\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    emulator.plant_times(SECOND_ENGINE)
    assert command(f"train {RUN} --gpu 0,1 --mini 10 --self-check 0")[0] == 0
    choices = running.saved()["kernel_choices"]
    products = [[name for name in sizes[10] if "cuDNN" in name] for sizes in choices["steps"].values()]
    assert len(choices["cards"]) == 2 and len(products) == 4
    assert all(names and all(name.startswith("cuDNN 2") for name in names) for names in products)
    clear_cache()
    status, log = command("train -f run --device cuda --gpu 0,1 --epochs 2 --self-check 0")
    assert status == 0 and "timed" not in log and running.saved()["kernel_choices"] == choices
