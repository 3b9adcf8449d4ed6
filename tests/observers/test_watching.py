import io
import json
import socket
import sys
import time
from pathlib import Path
from types import ModuleType
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image

from gpumodel import ConvNet
from gpumodel.driver import events
from gpumodel.observers.board_server import BoardServer
from gpumodel.runs import read_run
from providers import load_pickle
from tests.helpers.running import COST, HEAD, INPUTS, PLAIN_NET, assert_same_run, run, saved, write_net
from tests.helpers.scripted_runs import RUN, kill, watched_by

VISUALIZER = """
class Sizes:
    def draw(self, model, folder):
        if model.epoch < 3:
            raise ValueError("not yet")
        (folder / "size.txt").write_text(str(model.layers["conv"]["weights"][0].size))
"""


def test_watching_changes_no_weight():
    write_net(
        PLAIN_NET.replace("[out]", "[norm] type=batchnorm inputs=conv [out]").replace("conv outputs", "norm outputs")
    )
    line = f"{RUN} --epochs 2 --test-range 3-4 --set conv.dropout=0.3"
    run(f"{line} --monitor * --monitor-freq 1")
    run(f"{line} --save-file plain")
    assert_same_run("run", "plain")
    assert [row.step for row in read_run("run").metrics("monitor")] == [1, 2, 3, 4]


def test_the_monitors_metrics():
    write_net(f"{INPUTS} {HEAD.format('data')} {COST}".replace("initW=0.05", "initW=0.001"))
    run(f"{RUN} --epochs 2 --mini 50 --monitor out --set out.epsW=1e-6")
    first, row = read_run("run").metrics("monitor")
    layer, batch = saved()["layers"]["out"], load_pickle("data/data_batch_2")
    images, weights = batch["data"].T - 110.0, layer["weights"][0]
    scores = images @ weights + layer["biases"].ravel()
    probs = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    gradient = images.T @ (probs - np.eye(3)[batch["labels"]]) / 50
    for title, array in {"activations": scores, "weights[0]": weights, "gradients[0]": gradient}.items():
        histogram = row.histograms[f"out/{title}"]
        assert row.values[f"out/{title}/rms"] == pytest.approx(np.sqrt(np.mean(array**2)), rel=1e-3)
        assert (histogram.low, histogram.high) == pytest.approx((array.min(), array.max()), rel=1e-3)
        assert sum(histogram.counts) == array.size
    name, ratio = "out/update_ratio[0]", np.linalg.norm(layer["weightsInc"][0]) / np.linalg.norm(weights)
    assert row.values[name] == pytest.approx(ratio)
    assert row.values[f"{name}/average"] == pytest.approx(0.9 * first.values[name] + 0.1 * ratio)


def test_dead_units():
    class PartlyDead(ConvNet):
        def init_model_state(self):
            super().init_model_state()
            self.layers["conv"]["biases"][:1] = -1e4

    run(f"{RUN} --monitor conv", PartlyDead)
    assert read_run("run").metrics("monitor")[0].values["conv/dead_share"] == 0.25


def test_snapshots_change_nothing():
    line = f"{RUN} --epochs 2 --test-range 3-4"
    run(f"{line} --snapshot-freq 3")
    run(f"{line} --save-file plain")
    assert_same_run("run", "plain")
    names = ["cost-logprob-0.png", "cost-logprob-1.png", "filters-conv.png", "predictions-probs.png"]
    assert sorted(Path("run/snapshots").glob("*/*")) == [Path("run/snapshots/2.1", name) for name in names]
    assert np.asarray(Image.open("run/snapshots/2.1/filters-conv.png")).std() > 10


def test_a_failing_visualizer_is_reported_once_and_never_inherited(capsys):
    Path("mine.py").write_text(VISUALIZER)
    run(f"{RUN} --epochs 3 --visualizer mine.py:Sizes")
    log, errors = capsys.readouterr()
    assert errors == "Warning: The visualizer mine.py:Sizes failed, but training goes on: ValueError: not yet\n"
    assert "--visualizer mine.py:Sizes" in log.partition("To resume")[2]
    run("-f run --epochs 4")
    assert {str(x): x.read_text() for x in Path("run/snapshots").glob("*/*")} == {"run/snapshots/3.2/size.txt": "108"}


def test_tensorboard_reads_each_step_once(monkeypatch):
    pytest.importorskip("tensorboard")
    monkeypatch.setitem(sys.modules, "tensorboard.compat.notf", ModuleType("notf"))  # spares TensorFlow's import
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    kill(f"{RUN} --epochs 3 --valid-range 3 --monitor conv --tensorboard-events", 5)
    run("-f run")
    board, record = EventAccumulator("run/tensorboard").Reload(), read_run("run")
    for kind, name in (
        ("train", "logprob[0]"),
        ("train", "rate/conv"),
        ("train", "wait_seconds"),
        ("valid", "logprob[1]"),
    ):
        expected = [(row.step, np.float32(row.values[name])) for row in record.metrics(kind)]
        assert [(event.step, event.value) for event in board.Scalars(f"{kind}/{name}")] == expected
    assert board.Histograms("monitor/conv/weights[0]")[0].histogram_value.num == 108
    images = board.Images("filters/conv")
    assert [image.step for image in images] == [2, 4, 6]
    assert Image.open(io.BytesIO(images[-1].encoded_image_string)).size == (17, 5)


def test_the_server_lasts_as_long_as_the_run():
    pytest.importorskip("tensorboard")
    urls, tags = [], {}

    def notify(model, event):
        if isinstance(event, events.Notice) and "TensorBoard" in event.text:
            urls.append(event.text.removeprefix("TensorBoard is at "))
        if isinstance(event, events.TestStarted):
            (server,) = (observer for observer in model.observers if isinstance(observer, BoardServer))
            for _ in range(600):
                server.notify(events.RoundFinished(0, False))
                if urls:
                    assert urls[0].startswith("http://localhost:")
                    with build_opener(ProxyHandler({})).open(f"{urls[0]}data/plugin/scalars/tags") as reply:
                        tags.update(json.load(reply).get("tensorboard", {}))
                if tags:
                    return
                time.sleep(0.1)

    run(f"{RUN} --tensorboard --tensorboard-port 0", watched_by(notify))
    assert "train/images_per_second" in tags
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("localhost", int(urls[0].rstrip("/").rpartition(":")[2])))
