import errno
import os
import shutil

import numpy as np
import pytest

from gpumodel.checkpoint import CheckpointError, CheckpointWriter, RunFolder, load_checkpoint
from tests.checkpoint.saving import save, snapshot


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def snapshots(*names):
    return [snapshot(name, weights=np.zeros(10_000)) for name in names]


def test_newest_is_by_number_and_strays_and_copies_are_ignored(tmp_path):
    save(tmp_path, *snapshots("9.5", "10.2", "10.10"), max_bytes=10**9)
    (tmp_path / "zzz notes.txt").write_text("best so far")
    shutil.copy(tmp_path / "9.5", tmp_path / "99.1")
    loaded = load_checkpoint(tmp_path)
    assert (loaded["path"].name, loaded["skipped"]) == ("10.10", [])


def test_a_folder_of_renamed_copies_gives_the_latest_state(tmp_path):
    save(tmp_path, *snapshots("1.1", "1.2"))
    (tmp_path / "1.1").rename(tmp_path / "8.8")
    (tmp_path / "1.2").rename(tmp_path / "7.7")
    assert load_checkpoint(tmp_path)["name"] == "1.2"


def test_damage_falls_back_on_the_one_before(tmp_path):
    newest = save(tmp_path, *snapshots("1.1", "1.2"))
    os.truncate(newest, 5000)
    loaded = load_checkpoint(tmp_path)
    assert (loaded["name"], loaded["skipped"]) == (
        "1.1",
        [f"{newest} is damaged or cut short: its checksum does not match."],
    )
    os.truncate(tmp_path / "1.1", 0)
    with pytest.raises(CheckpointError, match="holds no whole checkpoint"):
        load_checkpoint(tmp_path)


def test_nothing_to_load(tmp_path):
    for path, message in [(tmp_path, "holds no checkpoint"), (tmp_path / "x", "does not exist")]:
        with pytest.raises(CheckpointError, match=message):
            load_checkpoint(path)


@pytest.mark.parametrize(("max_bytes", "kept"), [(0, 2), (250_000, 3), (10**9, 5)])
def test_size_limit_keeps_at_least_two(tmp_path, max_bytes, kept):
    written = ["1.1", "1.2", "1.3", "1.4", "1.5"]
    save(tmp_path, *snapshots(*written), max_bytes=max_bytes)
    assert names(tmp_path) == written[-kept:]


def test_only_the_runs_own_files_are_deleted_or_replaced(tmp_path):
    save(tmp_path, *snapshots("1.1", "1.2", "1.3"), max_bytes=10**9)
    for copy in ("0.1", "2.1", "best"):
        shutil.copy2(tmp_path / "1.2", tmp_path / copy)
    (tmp_path / "1.1").write_text("a note under a name that was ours")
    os.utime(tmp_path / "1.1", (0, 0))
    theirs = {name: (tmp_path / name).read_bytes() for name in ("0.1", "2.1", "best", "1.1")}

    save(tmp_path, *snapshots("1.4", "1.5", "2.1", "2.1"), after=load_checkpoint(tmp_path))
    assert names(tmp_path) == sorted([*theirs, "1.5", "2.1-2"])
    assert all((tmp_path / name).read_bytes() == content for name, content in theirs.items())
    assert load_checkpoint(tmp_path)["name"] == "2.1-2"


def test_a_file_loaded_by_name_stays_through_later_resumes(tmp_path):
    named = save(tmp_path, *snapshots("1.1", "1.2"))
    save(tmp_path, *snapshots("1.3"), after=load_checkpoint(named))
    save(tmp_path, *snapshots("1.4", "1.5"), after=load_checkpoint(tmp_path))
    assert names(tmp_path) == ["1.2", "1.4", "1.5"]


def test_checkpoints_copied_to_another_folder_stay(tmp_path):
    save(tmp_path / "run", *snapshots("1.1", "1.2"))
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    save(copy, *snapshots("1.3", "1.4", "1.5"), after=load_checkpoint(copy))
    assert names(copy) == ["1.1", "1.2", "1.4", "1.5"]


def test_stored_names_cannot_reach_outside_the_folder(tmp_path):
    save(tmp_path / "run", *snapshots("1.1"))
    (tmp_path / "thesis").touch()
    loaded = load_checkpoint(tmp_path / "run")
    loaded.earlier = {"../thesis": (tmp_path / "thesis").stat().st_mtime_ns}
    save(tmp_path / "run", *snapshots("1.2", "1.3"), after=loaded)
    assert names(tmp_path) == ["run", "thesis"]


def test_file_is_synced_before_it_gets_its_name_and_the_folder_after(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(names(tmp_path)))
    folder.write(snapshot(), 0)
    folder.close()
    assert seen == [[".lock", ".unfinished"], [".lock", "1.1"]]


def test_write_error_reaches_the_caller_and_harms_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path, *snapshots("1.1", "1.2"))
    folder = RunFolder(tmp_path)
    folder.adopt(load_checkpoint(tmp_path))
    monkeypatch.setattr(os, "fsync", full)
    writer = CheckpointWriter(folder, snapshot("1.3"), 0)
    writer.start()
    with pytest.raises(CheckpointError, match=r"1\.3 could not be written: No space left"):
        writer.result()
    folder.close()
    assert names(tmp_path) == ["1.1", "1.2"]


def test_one_run_to_a_folder(tmp_path):
    first, second = RunFolder(tmp_path / "run", must_be_new=True), RunFolder(tmp_path / "run", must_be_new=True)
    assert names(tmp_path) == ["run", "run_2"]
    with pytest.raises(CheckpointError, match="in use by another run"):
        RunFolder(tmp_path / "run")
    first.close()
    second.close()
    assert names(tmp_path) == []


def test_a_folder_of_runs_names_one(tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "first/run.json").touch()
    with pytest.raises(CheckpointError, match=r"holds runs\. Name one, such as .*first"):
        load_checkpoint(tmp_path)
