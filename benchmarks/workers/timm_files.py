"""Gives one of timm's nets random weights, and writes what all contestants start from.

config.json, model.safetensors   for PyTorch and `gpumodel import`
model.onnx                       for OpenVINO and onnxruntime
sample.npz                       some pictures, and the net's scores for them
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from workers.job import Job
from workers.sample import MEAN, PICTURES, STD, normalised

RESIDUAL_SCALE = 0.1


def random_net(job: Job, inputs: Any) -> Any:
    """Its activations have a trained net's size. Otherwise they can fade into denormals, which slow some peers."""
    net = timm.create_model(job.net, num_classes=job.classes)
    for name, values in net.named_parameters():
        if values.dim() == 1 and not name.endswith("bias") and values.abs().max() < RESIDUAL_SCALE:
            values.fill_(RESIDUAL_SCALE)  # timm starts with the residual branches shut
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    net.train()(inputs)
    return net.eval()


def random_pictures(side: int) -> Any:
    """Blotches, since a net's average over pixel noise is the same for every picture."""
    coarse = torch.rand(PICTURES, 3, 4, 4)
    pictures = 200 * torch.nn.functional.interpolate(coarse, side, mode="bilinear") + 55 * torch.rand(3, side, side)
    return pictures.permute(0, 2, 3, 1).byte().contiguous().numpy()


def write(job: Job, folder: Path) -> None:
    pictures = random_pictures(job.side)
    inputs = torch.from_numpy(normalised(pictures))
    net = random_net(job, inputs)
    recipe = {"input_size": [3, job.side, job.side], "crop_pct": 1, "mean": MEAN, "std": STD}
    (folder / "config.json").write_text(json.dumps({"architecture": job.net, "pretrained_cfg": recipe}))
    save_file(net.state_dict(), str(folder / "model.safetensors"))
    np.savez(folder / "sample.npz", pictures=pictures, scores=net(inputs).numpy())
    names = {"input_names": ["pictures"], "dynamic_axes": {"pictures": {0: "cases"}}}
    torch.onnx.export(net, (inputs[:2],), str(folder / "model.onnx"), opset_version=20, dynamo=False, **names)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    write(Job.given(), Path(sys.argv[2]))
