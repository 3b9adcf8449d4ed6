"""PyTorch's training, with fused SGD: `eager`, or `compiled`, which on a GPU also makes the step one CUDA graph."""

import sys
from collections.abc import Iterator
from typing import Any

import timm
import torch
from safetensors.torch import load_file

from workers.job import DECAY, MOMENTUM, RATE, Job, Step, work
from workers.layers import read_layers
from workers.torch_layers import Net

LAYOUTS = {"channels last": torch.channels_last, "channels first": torch.contiguous_format}


def new_net(job: Job) -> Any:
    if not job.folder:
        return Net(read_layers(job.net, job.side))
    net = timm.create_model(job.net, num_classes=job.classes)
    net.load_state_dict(load_file(job.file("model.safetensors")))
    return net


def as_cuda_graph(step: Step) -> Step:
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(warm_up)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    graph.step = step  # the graph holds only addresses, so this keeps the data and the momenta alive
    return lambda: graph.replay()


class Trainer:
    def __init__(self, job: Job, compiled: bool) -> None:
        self._job, self._compiled = job, compiled

    def settings(self) -> Iterator[tuple[str, Step]]:
        """Eager, bf16 and channels last are not always the faster. Compiling takes too long to try each."""
        precisions = self._job.precisions
        choices = [(precisions[0], "channels last")]
        if not self._compiled:
            choices += [("fp32", "channels last")] * (len(precisions) > 1) + [(precisions[0], "channels first")]
        for precision, layout in choices:
            yield f"{precision}, {layout}", self._new_step(precision == "bf16", LAYOUTS[layout])

    def _new_step(self, bf16: bool, layout: Any) -> Step:
        job = self._job
        net = new_net(job).to(job.device, memory_format=layout)
        images = torch.randn(job.minibatch, 3, job.side, job.side, device=job.device).to(memory_format=layout)
        images = images.bfloat16() if bf16 else images
        labels = torch.randint(job.classes, (job.minibatch,), device=job.device)
        sgd = torch.optim.SGD(net.parameters(), lr=RATE, momentum=MOMENTUM, weight_decay=DECAY, fused=True)

        def cost() -> Any:
            with torch.autocast(job.device, torch.bfloat16, enabled=bf16, cache_enabled=False):
                return torch.nn.functional.cross_entropy(net(images), labels)

        forward = torch.compile(cost) if self._compiled else cost

        def step() -> None:
            sgd.zero_grad()
            value = forward()
            value.backward()
            sgd.step()
            self._cost = value.detach()

        return as_cuda_graph(step) if self._compiled and job.device == "cuda" else step

    def finish(self) -> None:
        if not self._cost.isfinite().item():
            sys.exit(f"The cost is {self._cost.item()}.")


def main(job: Job, mode: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(job.threads)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if job.device == "cuda" else "highest")
    trainer = Trainer(job, mode == "compiled")
    work(torch.__version__, trainer.settings(), job.minibatch, trainer.finish)


if __name__ == "__main__":
    main(Job.given(), sys.argv[2])
