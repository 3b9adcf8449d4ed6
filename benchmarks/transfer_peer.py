"""The job of `gpumodel train PHOTOS` in PyTorch and timm, and logistic regression on an untouched net's features.

benchmarks/transfer.py runs this in the peers' environment. It prints one JSON object.
"""

import argparse
import copy
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from torch.nn import functional

MEAN, STD = (255 * torch.tensor(values).view(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
PICTURES_AT_A_TIME = 16
WARMUP = 0.1
Pictures = tuple[Any, Any]  # 8-bit images, and their class numbers


def read(files: list[str], names: list[str], side: int) -> Pictures:
    def pixels(file: str) -> Any:
        with Image.open(file) as image:
            return np.array(image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = torch.from_numpy(np.stack(list(pool.map(pixels, files)))).permute(0, 3, 1, 2)
    return images, torch.tensor([names.index(Path(file).parent.name) for file in files])


def run(function: Any, images: Any) -> Any:
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        return function(((images - MEAN) / STD).contiguous(memory_format=torch.channels_last)).float()


def outputs(function: Any, images: Any) -> Any:
    with torch.no_grad():
        return torch.cat([run(function, some) for some in images.split(PICTURES_AT_A_TIME)])


def with_fitted_head(name: str, train: Pictures, is_balanced: bool) -> Any:
    images, labels = train
    classes = int(labels.max()) + 1
    net = timm.create_model(name, pretrained=True, num_classes=classes).to(memory_format=torch.channels_last).eval()
    features = outputs(lambda x: net.forward_head(net.forward_features(x), pre_logits=True), images).numpy()
    mean, spread = features.mean(axis=0), np.sqrt(features.var(axis=0).mean())
    weighting = "balanced" if is_balanced else None
    fit = LogisticRegressionCV(Cs=np.logspace(-3, 1, 5), cv=3, scoring="neg_log_loss", class_weight=weighting)
    fit.fit((features - mean) / spread, labels.numpy())
    head, weights = net.get_classifier(), fit.coef_ / spread
    head.weight.data.zero_()[-len(weights) :] = torch.from_numpy(weights)  # two classes share one row
    head.bias.data.zero_()[-len(weights) :] = torch.from_numpy(fit.intercept_ - weights @ mean)
    return net


def random_crop(image: Any, least_area: float) -> Any:
    side, area, aspect = image.shape[-1], np.random.uniform(least_area, 1), (4 / 3) ** np.random.uniform(-1, 1)
    height, width = (min(round(side * math.sqrt(area * factor)), side) for factor in (aspect, 1 / aspect))
    top, left = np.random.randint(side - height + 1), np.random.randint(side - width + 1)
    return functional.interpolate(image[None, :, top : top + height, left : left + width], side, mode="bilinear")[0]


def rate_share(progress: float) -> float:
    return progress / WARMUP if progress < WARMUP else (1 + math.cos(math.pi * (progress - WARMUP) / (1 - WARMUP))) / 2


def brier_score(net: Any, pictures: Pictures) -> float:
    images, labels = pictures
    chances = outputs(net, images).softmax(dim=1)
    errors = ((chances - functional.one_hot(labels, chances.shape[1])) ** 2).sum(dim=1)
    return float(np.mean([errors[labels == label].mean() for label in labels.unique()]))


def fine_tune(job: dict[str, Any]) -> Any:
    """Fits the head, fine-tunes with frozen statistics, and gives the better net. It tests only those two."""
    train, valid, test = (read(job[part], job["classes"], job["side"]) for part in ("train", "valid", "test"))
    fitted = with_fitted_head(job["model"], train, job["is_balanced"])
    net, (images, labels) = copy.deepcopy(fitted), train
    steps = math.ceil(len(labels) / job["minibatch"])
    optimiser = torch.optim.AdamW(net.parameters(), job["rate"], weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: rate_share(step / steps / job["epochs"]))
    weights = len(labels) / (len(job["classes"]) * labels.bincount()) if job["is_balanced"] else None
    for _ in range(job["epochs"]):
        for cases in torch.randperm(len(labels)).tensor_split(steps):
            crops = torch.stack([random_crop(image, job["least_area"]) for image in images[cases]])
            optimiser.zero_grad()
            functional.cross_entropy(run(net, crops), labels[cases], weights, reduction="none").mean().backward()
            optimiser.step()
            schedule.step()
    better = min(fitted, net, key=lambda candidate: brier_score(candidate, valid))
    outputs(better, test[0])
    return better


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path, help="a JSON file with the pictures and the recipe")
    parser.add_argument(
        "--probe", metavar="MODEL", help="only fit this model's head, on all the pictures at its own size"
    )
    args = parser.parse_args()
    job = json.loads(args.job.read_text())
    torch.manual_seed(job["seed"])
    np.random.seed(job["seed"])
    if args.probe:
        job["side"] = timm.get_pretrained_cfg(args.probe).input_size[-1]
        everything = read(job["train"] + job["valid"] + job["test"], job["classes"], job["side"])
        net = with_fitted_head(args.probe, everything, job["is_balanced"])
    else:
        net = fine_tune(job)
    finished = time.time()
    guesses = outputs(net, read(job["other"], job["classes"], job["side"])[0]).argmax(dim=1)
    print(json.dumps({"finished": finished, "classes": [job["classes"][guess] for guess in guesses]}))


if __name__ == "__main__":
    main()
