"""A checkpoint's record of its preprocessing, and what is made of it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpumodel
from gpumodel.commands import main
from gpumodel.engine import Engine, Note
from gpumodel.inference import InputError
from providers import load_pickle
from providers.preprocessing import Preprocessing
from tests.helpers.running import NEW_RUN, make, run, saved, write_data, write_net
from tests.helpers.small_nets import DEVICE


@pytest.fixture(autouse=True)
def project(in_empty_folder):
    write_data()
    write_net()


def test_multiview_takes_the_crops_of_the_runs_provider_whatever_it_is_called():
    Path("own.py").write_text("import providers\nclass Own(providers.CroppedCIFARDataProvider): pass")
    options = "--data-provider own.py:Own"
    run(f"{NEW_RUN} {options} --crop-border 1 --scalar-mean 0")  # the last asks for version 2, whose cifar has 9 views
    run(f"-f run {options} --test-only --test-range 3 --multiview-test --test-out preds")
    values = gpumodel.load("run", **DEVICE).predict(load_pickle("data/data_batch_3")["data"].T, multiview=True).values
    np.testing.assert_allclose(values, load_pickle("preds/test_preds_3")["data"], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "views"), [("", 0), ("--inner-size 6", 9), ("--data-provider cifar-cropped --crop-border 1", 10)]
)
def test_a_record_without_its_views_gets_those_that_are_recorded_now(options, views):
    run(f"{NEW_RUN} {options}")
    model = gpumodel.load("run")
    assert model.checkpoint.model_state["preprocessing"].pop("views") == views
    model.save("older")
    assert gpumodel.load("older").trained.preprocessing.views == views


@pytest.mark.parametrize(("options", "version"), [("--inner-size 6", 1), ("--normalize imagenet", 2)])
def test_the_typed_record_loses_nothing_of_the_stored_one(options, version):
    stored = make(f"{NEW_RUN} {options}").train_data_provider.describe_preprocessing()
    assert stored["version"] == version
    np.testing.assert_equal(Preprocessing.from_description(stored).describe(), stored)


def test_a_script_may_resume_from_a_plain_dict():
    run(NEW_RUN)
    words = ["-f", "run", "--epochs=2", "--save-file=more", "--device=cpu", "--threads=1"]
    op, checkpoint = gpumodel.ConvNet.parse_options(gpumodel.ConvNet.get_options_parser(), words)
    gpumodel.ConvNet(op, {"model_state": checkpoint["model_state"], "op": op}).run()
    assert len(saved("more")["train_outputs"]) == 4


@pytest.mark.parametrize("choice", [{"device": "gpu"}, {"precision": "half"}, {"threads": -1}, {"gpu": "first"}])
def test_load_refuses_a_wrong_choice_of_device(choice):
    run(NEW_RUN)
    with pytest.raises(InputError, match=f"{next(iter(choice))}="):
        gpumodel.load("run", **choice)


def test_what_the_device_reports_in_a_prediction_reaches_the_user(monkeypatch, capsys):
    run(NEW_RUN)
    start = Engine.start_batch

    def start_with_note(engine, *arguments):
        engine.supervisor.tell(Note("A kernel was replaced."))
        start(engine, *arguments)

    monkeypatch.setattr(Engine, "start_batch", start_with_note)
    with pytest.warns(UserWarning, match="A kernel was replaced"):
        gpumodel.load("run", **DEVICE).predict(np.zeros((1, 8, 8, 3), np.uint8))
    Image.new("RGB", (8, 8)).save("a.png")
    assert main(["predict", "run", "a.png", "--device", "cpu", "--threads", "1"]) == 0
    assert "Warning: A kernel was replaced." in capsys.readouterr().err
