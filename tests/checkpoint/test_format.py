import io
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from safetensors.numpy import load_file

from gpumodel.checkpoint import Checkpoint, CheckpointError, DamagedCheckpoint, check_storable, load_checkpoint
from gpumodel.options import OptionsParser
from tests.checkpoint.saving import save, snapshot
from tests.helpers.fuzzing import JUNK, containers

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

DTYPES = hnp.scalar_dtypes() | hnp.unicode_string_dtypes(max_len=3) | hnp.byte_string_dtypes(max_len=3)
SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
ARRAYS = hnp.arrays(DTYPES, SHAPES)
KEYS = (
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.binary(max_size=3) | st.tuples(st.integers())
)
SCALARS = hnp.scalar_dtypes().flatmap(hnp.from_dtype).map(lambda value: np.asarray(value)[()])
TREES = st.recursive(
    KEYS | st.floats() | st.complex_numbers() | SCALARS | ARRAYS | ARRAYS.map(np.transpose) | st.sets(KEYS, max_size=1),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


def exactly(value):
    """A form that compares equal only for the same types, bits and memory order."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.flags.f_contiguous, value.tobytes()
    if isinstance(value, dict):
        return dict, [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    return repr(value)


def write(path, each):
    with path.open("wb") as file:
        each.write(file)
    return path


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("format") / "1.1"


@seeded
@given(TREES)
def test_any_tree_comes_back_the_same(file, tree):
    loaded = load_checkpoint(write(file, snapshot(tree=tree)))
    assert exactly(loaded["model_state"]["tree"]) == exactly(tree)


def test_contents_and_the_librarys_view(tmp_path):
    weights = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    layers = {"a": {"weights": [weights]}, "b": {"weights": [weights], "every_other": np.arange(6)[::2]}}
    path = save(tmp_path, snapshot("2.7", layers=layers, clash={1: np.zeros(1), "1": np.ones(1)}))
    loaded = load_checkpoint(path)
    state = loaded["model_state"]
    assert (path.name, loaded["written_by"], loaded["progress"]) == ("2.7", "gpumodel", {"steps_done": 2})
    assert loaded["op"].get_value("num_epochs") == 3
    assert state["layers"]["a"]["weights"][0] is state["layers"]["b"]["weights"][0]
    assert state["layers"]["a"]["weights"][0].flags.writeable
    assert state["layers"]["b"]["every_other"].tolist() == [0, 2, 4]
    assert state["clash"] == {1: 0, "1": 1}
    assert load_file(path)["model_state/layers/a/weights/0"].tolist() == weights.T.tolist()


def test_snapshot_is_out_of_reach_of_later_changes(tmp_path):
    weights, history, notes = np.zeros(3), [({"cost": [1.0]}, 2)], {"seen": [1]}
    taken = snapshot(weights=weights, train_outputs=history, notes=notes)
    weights += 1
    history[0][0]["cost"][0] = 9
    notes["seen"].append(2)
    state = load_checkpoint(save(tmp_path, taken))["model_state"]
    assert (state["weights"].sum(), state["train_outputs"], state["notes"]) == (0, [({"cost": [1]}, 2)], {"seen": [1]})


def test_read_only_arrays_are_never_copied(tmp_path):
    weights = np.ones((2000, 1000), np.float32, order="F")
    weights.flags.writeable = False
    tracemalloc.start()
    path = save(tmp_path, snapshot(weights=weights))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights.nbytes / 10 < path.stat().st_size


def test_long_history_stays_out_of_the_header(tmp_path):
    history = [({"logprob": [i / 3, 1.0], "extra": [2.0]}, i) for i in range(100_000)] + [({"logprob": [0.5]}, 7)]
    path = save(tmp_path, snapshot(train_outputs=history, test_outputs=[0.25, "a model's own form"]))
    state = load_checkpoint(path)["model_state"]
    assert (state["train_outputs"], state["test_outputs"]) == (history, [0.25, "a model's own form"])
    assert int.from_bytes(path.read_bytes()[:8], "little") < 4000


def test_non_finite_arrays_are_found_outside_the_history():
    history = [({"cost": [np.nan]}, 1)]
    assert snapshot(train_outputs=history, a=np.full(9, 3e38, np.float32), b=np.zeros(0)).first_non_finite() is None
    for bad in (np.nan, np.inf, -np.inf):
        assert snapshot(layers={"fc": [np.ones(2), np.array([0, bad])]}).first_non_finite() == "model_state/layers/fc/1"


def test_unstorable_values_are_named():
    circle = []
    circle.append(circle)
    for value, reason in [(io.StringIO(), "a StringIO"), (np.array([None]), "object"), (circle, "contains itself")]:
        with pytest.raises(CheckpointError, match=f"model_state/mine/1.* cannot be stored .*{reason}"):
            check_storable({"mine": [0, value]})


def test_every_flipped_or_missing_byte_is_detected(file):
    whole = write(file, snapshot(weights=np.arange(4.0))).read_bytes()
    for place in range(len(whole)):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << place % 8
        for content in (flipped, whole[:place]):
            file.write_bytes(content)
            with pytest.raises(DamagedCheckpoint):
                load_checkpoint(file)


def test_a_later_format_is_refused_and_not_skipped(tmp_path):
    later = snapshot("1.2")
    later.metadata["version"] = "2"
    save(tmp_path, snapshot("1.1"), later)
    with pytest.raises(CheckpointError, match=r"version 2.*Upgrade"):
        load_checkpoint(tmp_path)


@settings(seeded, max_examples=400)
@given(st.sampled_from(["model_state", "histories", "options", "progress"]), st.integers(0, 99), st.sampled_from(JUNK))
def test_a_wrong_structure_with_a_right_checksum_loads_or_is_refused(file, part, place, junk):
    odd = snapshot(weights=np.ones(2, complex), more=(np.int8(1), b"x", {1j}), train_outputs=[({"cost": [1.0]}, 2)])
    document = json.loads(odd.metadata[part])
    places = list(containers(document))
    container, key = places[place % len(places)]
    container[key] = junk
    odd.metadata[part] = json.dumps(document)
    try:
        loaded = load_checkpoint(write(file, odd))
    except DamagedCheckpoint as error:
        assert str(file) in str(error)
    else:
        assert isinstance(loaded["model_state"]["epoch"], int)


def test_a_checkpoint_is_also_the_dict_that_scripts_know():
    checkpoint = Checkpoint.of({"model_state": {"epoch": 3}, "op": (op := OptionsParser()), "remark": "mine"})
    assert (checkpoint["op"], checkpoint["written_by"], checkpoint.get("remark")) == (op, "gpumodel", "mine")
    assert (checkpoint.get("path"), checkpoint.source) == (None, "the checkpoint")
    checkpoint |= {"items": None, "source": "mine"}
    assert isinstance(checkpoint, dict)
    assert (dict(checkpoint.items())["items"], checkpoint.source) == (None, "the checkpoint")
    assert checkpoint.copy() == checkpoint | {} == dict(checkpoint)
    checkpoint["model_state"] = {"epoch": 4}
    assert Checkpoint.of(checkpoint).model_state == {"epoch": 4}
