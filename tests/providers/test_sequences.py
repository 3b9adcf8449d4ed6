import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from providers import DataProvider, DataProviderException, load_pickle, save_pickle, save_sequences
from providers.errors import UserError
from providers.sequences import fill_lanes

NAMES = ["a", "b", "c"]


def saved(folder, sequences, labels, **keys):
    part = sequences, labels
    save_sequences(folder, **{"train": part, "test": part, "label_names": NAMES, "steps": 2} | keys)
    return folder


def opened(folder, test=True, epoch=1, **params):
    return DataProvider.get_instance(folder, [1], epoch, None, None, {"minibatch_size": 1} | params, test)


def served(provider):
    return [matrix.T.tolist() for matrix in provider.get_next_batch()[2]]


def ranges(lengths):
    return [range(end - length, end) for length, end in zip(lengths, np.cumsum(lengths), strict=True)]


@pytest.fixture
def numbered(tmp_path):
    """Step t of sequence s holds 100 s + t."""
    lengths = np.random.default_rng(0).integers(1, 6, 30) * 2
    return saved(tmp_path, [100 * number + np.arange(length) for number, length in enumerate(lengths)], [0] * 30)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=30), st.integers(1, 20))
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
def test_each_piece_is_served_once_and_flagged_only_behind_its_forerunner(lengths, lanes):
    sequences = ranges(lengths)
    pieces, continues = fill_lanes(sequences, lanes)
    firsts = np.isin(pieces, [sequence[0] for sequence in sequences])
    follows = np.zeros(len(pieces), bool)
    follows[lanes:] = pieces[lanes:] == pieces[:-lanes] + 1
    assert sorted(pieces) == list(range(sum(lengths)))
    assert continues.tolist() == (follows & ~firsts).tolist()
    cuts = np.flatnonzero(~continues & ~firsts)
    assert all(0 < case < lanes for case in cuts)


@pytest.mark.parametrize(
    ("lengths", "lanes", "pieces", "continues"),
    [
        ([3, 3, 3, 3], 2, [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11], [0, 0, 1, 1, 1, 1] * 2),
        ([2, 2, 1, 1], 2, [0, 2, 1, 3, 4, 5], [0, 0, 1, 1, 0, 0]),
        ([7], 3, [0, 3, 5, 1, 4, 6, 2], [0, 0, 0, 1, 1, 1, 1]),
    ],
    ids=["equal lengths are not cut", "a sequence that fits saves a cut", "a long one fills all lanes"],
)
def test_lanes(lengths, lanes, pieces, continues):
    assert [array.tolist() for array in fill_lanes(ranges(lengths), lanes)] == [pieces, continues]


def test_zeros_go_in_front_and_a_piece_has_its_last_steps_label(tmp_path):
    sequences = [[[1, 2], [3, 4], [5, 6]], np.array([[7, 8]], np.uint8), np.ones((4, 2))]
    provider = opened(saved(tmp_path, sequences, [[2, 0, 1], 1, 2]))
    assert served(provider) == [
        [[0, 0, 1, 2], [3, 4, 5, 6], [0, 0, 7, 8], [1] * 4, [1] * 4],
        [[2], [1], [1], [2], [2]],
        [[0], [1], [0], [0], [1]],
    ]
    assert ([provider.get_data_dims(index) for index in range(3)], provider.get_num_classes()) == ([4, 1, 1], 3)
    assert served(opened(tmp_path, steps=3))[0][:2] == [[1, 2, 3, 4, 5, 6], [0, 0, 0, 0, 7, 8]]


@pytest.mark.parametrize(
    ("names", "labels", "targets"),
    [
        (["x", "y"], [[[1, 2], [3, 4], [5, 6.5]], [7, 8]], [[1, 2], [5, 6.5], [7, 8], [7, 8]]),
        (["x"], [[1, 2, 3.5], -4], [[1], [3.5], [-4], [-4]]),
    ],
)
def test_targets_for_each_step_or_each_sequence(names, labels, targets, tmp_path):
    saved(tmp_path, np.ones((2, 3)), labels, task="regression", label_names=names)
    assert served(opened(tmp_path))[1] == targets


def test_training_order_follows_seed_and_epoch_and_testing_order_nothing(numbered):
    def order(**keys):
        return served(opened(numbered, minibatch_size=4, **keys))[0]

    provider = opened(numbered, test=False, minibatch_size=4)
    first, second = served(provider)[0], served(pickle.loads(pickle.dumps(provider)))[0]
    assert second == order(test=False, epoch=2)
    assert first != second and first != order(test=False, seed=1) and sorted(first) == sorted(second)
    assert order() == order(epoch=5, seed=3) == order(test=False, convnet=SimpleNamespace(shuffle=0)) != first


@pytest.mark.parametrize("test", [False, True])
def test_cases_are_located(numbered, test):
    provider = opened(numbered, test, epoch=3, minibatch_size=7)
    sequences, pieces = provider.locate_cases(1, epoch=3)
    assert [case[0] for case in served(provider)[0]] == (100 * sequences + 2 * pieces).tolist()


def test_batches_take_whole_sequences_and_nothing_is_overwritten(tmp_path):
    keys = {"train": (np.ones((5, 3)), [0] * 5), "test": ([[1]], [2]), "label_names": NAMES, "steps": 2}
    assert save_sequences(tmp_path, batch_size=2, **keys) == {"train": [1, 2, 3], "test": [4]}
    assert [len(load_pickle(tmp_path / f"data_batch_{number}")["sequences"]) for number in (1, 2, 3, 4)] == [2, 2, 1, 1]
    with pytest.raises(UserError, match="not empty"):
        save_sequences(tmp_path, **keys)


BAD_BATCHES = [
    ([], [], "at least one"),
    ("abc", [0] * 3, "list of arrays"),
    ([[1], [2]], [0], "an item for each of 2 sequences"),
    ([[1]], 0, "an item for each of 1 sequences"),
    ([[1], []], [0, 0], r"sequence 1 has shape \(0,\)"),
    ([1, 2], [0, 0], r"sequence 0 has shape \(\)"),
    ([[1], "text"], [0, 0], "sequence 1 must be an array of numbers"),
    ([[1], [[1, 2]]], [0, 0], "sequence 1 has 2 values a step"),
    ([[1, np.nan]], [0], "sequence 0 has NaN or infinity in row 1"),
    ([[1]], [np.inf], "its label has NaN"),
    ([[1, 2, 3]], [[0, 1]], "each of its 3 steps"),
    ([[1]], ["a"], "its label must be an array of numbers"),
    ([[1], [1]], [0, 3], "sequence 1: the label 3 is no class number from 0 to 2"),
    ([[1, 2]], [[-1, 0]], "the label -1 is no class"),
    ([[1]], [0.5], "the label 0.5 is no class"),
]


@pytest.mark.parametrize(("sequences", "labels", "message"), BAD_BATCHES)
def test_bad_sequences_are_neither_written_nor_read(sequences, labels, message, tmp_path):
    with pytest.raises(DataProviderException, match=f"save_sequences: train.*{message}"):
        saved(tmp_path / "bad", sequences, labels)
    assert not (tmp_path / "bad").exists()
    save_pickle(saved(tmp_path, [[1]], [0]) / "data_batch_1", {"sequences": sequences, "labels": labels})
    with pytest.raises(DataProviderException, match=f"data_batch_1.*{message}"):
        opened(tmp_path).preview_batch(1)


@pytest.mark.parametrize(
    "keys", [{"steps": 0}, {"batch_size": 1.5}, {"task": "labels"}, {"label_names": []}, {"test": np.ones((2, 3))}]
)
def test_bad_arguments_are_named(keys, tmp_path):
    with pytest.raises(DataProviderException, match=f"save_sequences: '?{next(iter(keys))}"):
        saved(tmp_path, [[1]], [0], **keys)


@pytest.mark.parametrize("key", ["steps", "step_size", "label_names"])
def test_a_meta_that_lacks_a_key_is_refused(key, numbered):
    meta = load_pickle(numbered / "batches.meta")
    del meta[key]
    save_pickle(numbered / "batches.meta", meta)
    with pytest.raises(DataProviderException, match=f"batches.meta: '{key}'"):
        opened(numbered)


def test_bad_settings_are_refused(numbered):
    for steps in 0, 2.5, "many", True:
        with pytest.raises(DataProviderException, match="--dp-param steps must be a whole number"):
            opened(numbered, steps=steps)
    for steps in 10**12, 10**30:
        with pytest.raises(DataProviderException, match="Use fewer steps"):
            served(opened(numbered, steps=steps))
    with pytest.raises(DataProviderException, match="no dataIdx=3"):
        opened(numbered).get_data_dims(3)
