"""What the tests ask of timm itself. It runs as a script, under a Python that has timm and need not have gpumodel.

    make FOLDER ARCHITECTURE...   saves each with random weights in FOLDER/ARCHITECTURE, beside its logits.npy
    load FOLDER ARCHITECTURE      loads FOLDER/model.safetensors strictly, and writes FOLDER/logits.npy

Both read FOLDER/inputs.npy, which is normalised and (cases, channels, height, width).
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file, save_file

CLASSES = 10


def draw_statistics(norm, inputs):
    """Draws them near those of its inputs. Others would let a deep net's signal die out or explode."""
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
    norm.running_var.uniform_(0.8, 1.2).mul_(variance)
    norm.running_mean.uniform_(-0.2, 0.2).mul_(variance.sqrt()).add_(mean)


def make(folder, architecture, inputs):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=CLASSES)
    for name, tensor in model.named_parameters():
        if tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif name.endswith(("bias", "grn.weight")):
            tensor.uniform_(-0.3, 0.3)
        else:
            tensor.uniform_(0.3, 1)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(draw_statistics) for norm in norms]
    model.eval()(inputs)
    for hook in hooks:
        hook.remove()
    folder.mkdir()
    save_file(model.state_dict(), folder / "model.safetensors")
    settings = {"input_size": inputs.shape[1:], "mean": [0.5] * 3, "std": [0.25] * 3}
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": settings}))
    np.save(folder / "logits.npy", model.eval()(inputs).numpy())


def load(folder, architecture, inputs):
    tensors = load_file(folder / "model.safetensors")
    classifier = timm.models.get_pretrained_cfg(architecture).classifier
    model = timm.create_model(architecture, num_classes=len(tensors[f"{classifier}.bias"]))
    model.load_state_dict(tensors, strict=True)
    np.save(folder / "logits.npy", model.eval()(inputs).numpy())


def main(verb, place, *architectures):
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    folder = Path(place)
    inputs = torch.from_numpy(np.load(folder / "inputs.npy")).float()
    for architecture in architectures:
        if verb == "make":
            make(folder / architecture, architecture, inputs)
        else:
            load(folder, architecture, inputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
