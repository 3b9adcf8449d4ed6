import gzip
import pickle
import zipfile

import numpy as np
import pytest

from gpumodel.checkpoint import DamagedCheckpoint, load_checkpoint
from tests.helpers.old_pickles import old_checkpoint


def fc(name, value, inputs, **sources):
    weights = {"weights": [np.full((2, 2), value, np.float32)], "weightsInc": [np.full((2, 2), -value, np.float32)]}
    return {"name": name, "inputs": inputs, "inputLayers": [{}], "weightSourceMatrixIndices": [0], **weights, **sources}


def state(layers):
    history = [({"logprob": [1.5, 0.25]}, 4)]
    return {"epoch": 2, "batchnum": 3, "train_outputs": history, "test_outputs": [], "layers": layers}


V1 = state(
    [
        {"name": "data", "dataIdx": 0},
        fc("owner", 1, [0], weightSourceLayerIndices=[-1]),
        fc("borrower", 2, [1], weightSourceLayerIndices=[1]),
    ]
)


def write_zip(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data", content)


WRITERS = [
    lambda path, data: path.write_bytes(data),
    lambda path, data: path.write_bytes(gzip.compress(data)),
    write_zip,
]


@pytest.mark.parametrize("write", WRITERS, ids=["plain", "gzip", "zip"])
def test_version_1(tmp_path, write):
    write(tmp_path / "2.3", old_checkpoint(1, V1, {"train_batch_range": [1, 2, 3]}, {"crop_border": 4}))
    loaded = load_checkpoint(tmp_path)
    layers = loaded["model_state"]["layers"]
    assert loaded["written_by"] == "cuda-convnet1"
    assert loaded["model_state"]["train_outputs"] == [({"logprob": [6.0, 1.0]}, 4)]
    assert list(layers) == ["data", "owner", "borrower"]
    assert layers["data"] == {"name": "data", "dataIdx": 0}
    borrower = layers["borrower"]
    assert (borrower["inputs"], borrower["weightSourceLayers"]) == (["owner"], ["owner"])
    assert borrower["weights"][0] is layers["owner"]["weights"][0]
    assert not {"inputLayers", "weightSourceLayerIndices"} & set(borrower)
    shown = {name: (option.get_str_value(), option.value_given) for name, option in loaded["op"].options.items()}
    assert shown == {"train_batch_range": ("1-3", True), "crop_border": ("4", False)}


def test_version_2_with_a_chain_of_borrowers(tmp_path):
    sources = {"c": "b", "b": "a", "a": ""}
    layers = {name: fc(name, ord(name), [], weightSourceLayers=[source]) for name, source in sources.items()}
    (tmp_path / "2.3").write_bytes(old_checkpoint(2, state(layers), {}))
    loaded = load_checkpoint(tmp_path)
    assert loaded["written_by"] == "cuda-convnet2"
    assert loaded["model_state"]["train_outputs"] == [({"logprob": [1.5, 0.25]}, 4)]
    assert [layer["weightsInc"][0][0, 0] for layer in loaded["model_state"]["layers"].values()] == [-ord("a")] * 3


def test_nothing_in_a_pickle_is_run(tmp_path, monkeypatch):
    class Opens:
        def __reduce__(self):
            return open, ("opened", "w")

    monkeypatch.chdir(tmp_path)
    (tmp_path / "2.3").write_bytes(old_checkpoint(1, V1, {}, {"gpu": 0}))
    op = load_checkpoint("2.3")["op"]
    op.eval_expr_defaults()
    (tmp_path / "2.3").write_bytes(old_checkpoint(1, V1 | {"mine": Opens()}, {}))
    with pytest.raises(DamagedCheckpoint, match="could run code"):
        load_checkpoint("2.3")
    assert [path.name for path in tmp_path.iterdir()] == ["2.3"]


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps({"data": [1]}),
        pickle.dumps(np.zeros(3)),
        old_checkpoint(1, state([fc("fc", 1, [5])]), {}),
        old_checkpoint(2, state({"fc": fc("fc", 1, [], weightSourceLayers=["fc"])}), {}),
    ],
    ids=["batch", "array", "unknown input", "circle"],
)
def test_other_pickles_are_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(DamagedCheckpoint, match="structure of a checkpoint"):
        load_checkpoint(tmp_path / "file")
