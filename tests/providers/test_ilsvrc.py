from pathlib import Path

import numpy as np
import pytest

from providers.datasets import ilsvrc
from providers.datasets.matlab import read_mat
from providers.datasets.splitting import TEST, TRAIN
from providers.errors import UserError
from providers.folder import read_meta, recorded_parts
from tests.helpers.batch_folders import decoded, encode, provider
from tests.providers.making import make, tar_of

SYNSETS = [(1, "n00000009", "fox, vixen"), (2, "n00000003", "hen"), (1001, "n00000001", "animal")]
# SYNSETS with the other fields of the real file, compressed, as scipy.io.savemat wrote them.
META_MAT = Path(__file__).with_name("meta.mat").read_bytes()
SHAPES = [(24, 36), (40, 20), (4, 4)]
COLOURS = np.random.default_rng(0).integers(30, 220, size=(2, 6, 3), dtype=np.uint8)  # class, image, channel


def photo(colour, shape):
    return encode(np.full((*shape, 3), colour, np.uint8), "PNG")


@pytest.fixture
def src(tmp_path):
    devkit = {"meta.mat": META_MAT, "ILSVRC2012_validation_ground_truth.txt": b"2\n1\n"}
    train = {
        f"{wordnet}.tar": tar_of({f"{wordnet}_{n}.JPEG": photo(c, SHAPES[n % 3]) for n, c in enumerate(colours)})
        for (_, wordnet, _), colours in zip(SYNSETS, COLOURS, strict=False)
    }
    validation = {"val_2.JPEG": encode(np.full((9, 9), 200, np.uint8)), "val_1.JPEG": photo(10, (24, 36))}
    devkit_files = {f"ILSVRC2012_devkit_t12/data/{name}": data for name, data in devkit.items()}
    (tmp_path / ilsvrc.DEVKIT_ARCHIVE).write_bytes(tar_of(devkit_files, "w:gz"))
    (tmp_path / ilsvrc.TRAIN_ARCHIVE).write_bytes(tar_of(train))
    (tmp_path / ilsvrc.VALIDATION_ARCHIVE).write_bytes(tar_of(validation))
    return tmp_path


def convert(src, name, *options):
    make("ilsvrc", "--src", src, "--out", src / name, "--size", 8, "--per-batch", 5, *options)
    return src / name


def test_images_keep_their_labels(src, monkeypatch):
    monkeypatch.setattr(ilsvrc, "SUB_BATCH_SIZE", 3)
    out = convert(src, "out")
    assert recorded_parts(read_meta(out)) == {TRAIN: [0, 1, 2], TEST: [1000]}
    assert sorted(part.name for part in (out / "data_batch_0").iterdir()) == ["data_batch_0.0", "data_batch_0.1"]
    served = provider(out, "", [0, 1, 2, 1000], scalar_mean=0)
    assert served.batch_meta["label_names"] == ["fox, vixen", "hen"]
    data, labels, _ = map(np.hstack, zip(*(served.get_next_batch()[2] for _ in range(4)), strict=True))
    colours, labels = data.reshape(3, 64, 14).mean(axis=1).T, labels[0]
    nearest = np.abs(colours[:12, None] - COLOURS.reshape(12, 3)).sum(axis=2).argmin(axis=1)
    assert sorted(nearest) == list(range(12))
    assert labels[:12].tolist() == (nearest // 6).tolist()
    assert np.count_nonzero(np.diff(labels[:12])) > 1
    assert (labels[12:].tolist(), colours[12:, 0].tolist()) == ([1, 0], [10, 200])


def test_mean_and_principal_colours_come_from_the_training_images(src):
    meta = provider(convert(src, "out"), "", [0]).batch_meta
    # As stored, which is after JPEG's rounding.
    colours = np.array([decoded(encode(np.full((8, 8, 3), rgb, np.uint8)))[:, 0, 0] for rgb in COLOURS.reshape(12, 3)])
    np.testing.assert_allclose(meta["data_mean"].ravel(), np.repeat(colours.mean(axis=0), 64), rtol=1e-6)
    stdevs, directions = meta["color_pca"]
    assert stdevs.tolist() == sorted(stdevs)
    np.testing.assert_allclose(directions * stdevs**2 @ directions.T, np.cov(colours.T, bias=True))


def test_the_seed_alone_decides_the_order(src):
    outs = [convert(src, name, "--seed", seed) for name, seed in [("a", 1), ("b", 1), ("c", 2)]]
    first, again, other = ((out / "data_batch_0" / "data_batch_0.0").read_bytes() for out in outs)
    assert first == again != other


def test_keep_aspect(src):
    (part,) = provider(convert(src, "out", "--keep-aspect"), "", [1000]).get_batch(1000)
    assert decoded(part["data"][0]).shape == (3, 8, 12)


def test_damage_is_named_and_leaves_nothing(src):
    whole = (src / ilsvrc.TRAIN_ARCHIVE).read_bytes()
    for content, message in [
        (whole[:5000], "train.tar: damaged"),
        (tar_of({"a.tar": tar_of({"n00000003_1.JPEG": b"text"})}), "n00000003_1.JPEG: not an image"),
    ]:
        (src / ilsvrc.TRAIN_ARCHIVE).write_bytes(content)
        with pytest.raises(UserError, match=message):
            convert(src, "out")
        assert not (src / "out").exists()


def test_the_table_of_synsets_is_read():
    rows = read_mat(META_MAT)["synsets"]
    assert [(row["ILSVRC2012_ID"].item(), row["WNID"], row["words"]) for row in rows] == SYNSETS
    assert [row["children"].tolist() for row in rows] == [[], [], [1, 2]]
    assert rows[1]["gloss"] == "une poule, née d'un œuf"


def test_a_table_that_is_cut_short_is_refused():
    for size in range(129, len(META_MAT)):
        with pytest.raises(ValueError):
            read_mat(META_MAT[:size])
