"""Names on the hub, with a folder that stands in for it."""

import errno
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub as client
import pytest
from huggingface_hub import errors

from gpumodel.commands import main
from gpumodel.interop.imported import ModelImportError
from gpumodel.interop.timm import HubUnreachableError, look_up_pretrained, read_pretrained
from tests.interop.timm_models import random_tensors, save_model

NAME = "resnet18.a1_in1k"


class NotFound(Exception):
    response = SimpleNamespace(status_code=404)


class Hub:
    """Serves the folder `remote` as timm/NAME, and keeps what is downloaded in `cache`."""

    def __init__(self):
        self.failure, self.downloads = None, []

    def try_to_load_from_cache(self, repository, file):
        return f"cache/{file}" if Path("cache", file).exists() else None

    def hf_hub_url(self, repository, file):
        return repository, file

    def get_hf_file_metadata(self, url, timeout):
        if self.failure:
            raise self.failure
        if url[0] != f"timm/{NAME}":
            raise NotFound("No such repository")
        if not Path("remote", url[1]).exists():
            raise errors.EntryNotFoundError("No such file")
        return SimpleNamespace(size=Path("remote", url[1]).stat().st_size)

    def hf_hub_download(self, repository, file):
        self.downloads.append(file)
        return shutil.copy(Path("remote", file), "cache")


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(Path("remote"), random_tensors(False))
    Path("cache").mkdir()
    stand_in = Hub()
    for function in ("try_to_load_from_cache", "hf_hub_url", "get_hf_file_metadata", "hf_hub_download"):
        monkeypatch.setattr(client, function, getattr(stand_in, function))
    return stand_in


def test_size_and_licence_are_known_before_the_weights_are_fetched(hub):
    size = Path("remote/model.safetensors").stat().st_size
    overview = look_up_pretrained(NAME)
    assert (overview.name, overview.size, overview.licence, overview.is_cached) == (f"timm/{NAME}", size, None, False)
    Path("remote/README.md").write_text("---\ntags:\n- timm\nlicense: 'cc-by-nc-4.0'\n---\nlicense: mit\n")
    assert look_up_pretrained(NAME).licence == "cc-by-nc-4.0"
    assert hub.downloads == ["config.json", "README.md"]

    read_pretrained(NAME)
    hub.failure = ConnectionError()
    assert (look_up_pretrained(NAME).size, look_up_pretrained(NAME).is_cached) == (size, True)
    assert read_pretrained(NAME).tensors["fc.weight"].shape == (5, 10)


@pytest.mark.parametrize(("stated", "told"), [("apache-2.0", "apache-2.0"), ("mit\x1b[2J", None), (["mit"], None)])
def test_a_folders_config_may_state_the_licence(stated, told):
    save_model(Path("own"), random_tensors(False), preprocessing={"license": stated})
    assert look_up_pretrained("own").licence == told


def test_a_model_can_be_imported_into_a_folder_of_its_name():
    assert main(["import", NAME, "--out", NAME]) == 0
    assert Path(NAME, "layers.cfg").exists()


@pytest.mark.parametrize("failure", [ConnectionError("No route.\nMore."), errors.OfflineModeIsEnabled("No route.")])
def test_no_connection_is_an_error_of_its_own_and_starts_no_download(hub, failure):
    hub.failure = failure
    with pytest.raises(HubUnreachableError, match=r"Hugging Face hub \(No route.\). Check the connection"):
        look_up_pretrained(NAME)
    assert not hub.downloads


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18.a9_in1k", "Check the name"),
        ("resnet18", "names no weights. Add their tag"),
        ("vit_base_patch16_224.augreg_in21k", "names a transformer"),
        ("densenet121.ra_in1k", "names a 'densenet121'"),
        ("my_photos.old", "is no folder, and no name on the hub"),
    ],
)
def test_a_wrong_name_is_no_fault_of_the_connection(name, message):
    with pytest.raises(ModelImportError, match=message) as caught:
        read_pretrained(name)
    assert not isinstance(caught.value, HubUnreachableError)


def test_missing_weights_and_a_full_disk_are_told_as_such(hub):
    Path("remote/model.safetensors").unlink()
    with pytest.raises(ModelImportError, match=r"has no model\.safetensors"):
        look_up_pretrained(NAME)
    hub.failure = OSError(errno.ENOSPC, "No space left")
    with pytest.raises(ModelImportError, match="Set HF_HOME"):
        read_pretrained(NAME)
