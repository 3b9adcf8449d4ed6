"""Weights of a net of our own, in PyTorch's layouts. For timm's nets, see test_timm_families.py."""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors import safe_open
from safetensors.numpy import load_file

import gpumodel
from gpumodel.commands import main
from gpumodel.interop.torch_layouts import tensor_places
from tests.helpers.cases import CASES, busy_state
from tests.helpers.running import NEW_RUN, RANDOM_NET, RATES, edit_meta, run, write_net

PIXELS = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)


def test_pytorchs_formulas_give_the_runs_averaged_logits(project, capsys):
    write_net(RANDOM_NET.replace("dropout2", "dropout"), f"{RATES} average=0.9")
    edit_meta(data_mean=np.arange(192, dtype=np.float32)[:, None])
    run(NEW_RUN)
    assert main(["export", "run", "--out", "model.safetensors"]) == 0
    assert "under the layers' names" in capsys.readouterr().out
    tensors = load_file("model.safetensors")
    with safe_open("model.safetensors", "np") as file:
        mean = json.loads(file.metadata()["gpumodel"])["normalisation"]["mean"]
    assert "conv.bias" not in tensors

    padded = np.pad(PIXELS.transpose(0, 3, 1, 2) - np.array(mean), [(0, 0), (0, 0), (1, 1), (1, 1)])
    x = np.einsum("ncyxij,fcij->nyxf", sliding_window_view(padded, (3, 3), axis=(2, 3)), tensors["conv.weight"])
    x = (x - tensors["norm.running_mean"]) / np.sqrt(tensors["norm.running_var"] + 1e-5)
    x = (x * tensors["norm.weight"] + tensors["norm.bias"]).clip(0).transpose(0, 3, 1, 2).reshape(4, -1)
    logits = gpumodel.load("run", device="cpu", precision="fp32").features(PIXELS, "out")
    np.testing.assert_allclose(x @ tensors["out.weight"].T + tensors["out.bias"], logits, atol=1e-4)


def test_layers_that_pytorch_lacks_have_their_outputs_first():
    shapes = {
        "conv-1x7": {"x.weight": (33, 17, 1, 7), "x.bias": (33,)},
        "conv-two-inputs": {"x.weight.0": (2, 3, 3, 3), "x.weight.1": (2, 3, 1, 1), "x.bias": (2,)},
        "local": {"x.weight": (3, 3, 4, 3, 3, 3), "x.bias": (36,)},
        "sfc": {"x.weight": (2, 5, 21), "x.bias": (10,)},
        "lstm": {"x.weight": (16, 25), "x.bias": (16,)},
        "scale-no-bias": {"x.weight": (16,)},
    }
    for name, expected in shapes.items():
        net = CASES[name].net()
        state, places = busy_state(net), tensor_places(net)
        assert {key: place.read(state).shape for key, place in places.items() if key.startswith("x.")} == expected
