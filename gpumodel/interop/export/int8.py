"""Writes an export in 8 bits, once the written file has shown that it answers as the float model does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.inference import InferenceModel
from gpumodel.inference.model import in_chunks
from gpumodel.interop.export.calibration import calibrate
from gpumodel.interop.export.comparison import AnswerComparison, Outcome
from gpumodel.interop.export.formats import Destination
from gpumodel.interop.export.model import Exportable, ExportError, Input, Runner
from gpumodel.interop.export.onnx_format import float_runner
from gpumodel.interop.export.samples import Image, Samples, Warn, samples_for

VALUES_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class Int8Report:
    """What 8 bits did to a model. It prints as the command does."""

    calibration_cases: int
    source: str
    products: int
    in_floats: int
    file_bytes: int
    test_source: str
    outcome: Outcome

    def __str__(self) -> str:
        floats = f", and {self.in_floats} sensitive ones in floats" if self.in_floats else ""
        cases = self.outcome.cases
        lines = [
            f"In 8 bits, calibrated on {self.calibration_cases:,} cases of {self.source}:",
            f"  {self.products - self.in_floats} of {self.products} products compute in integers{floats}",
            f"  the file has {self.file_bytes / 1e6:,.2f} MB",
            f"On {cases:,} cases of {self.test_source}:" if cases else "On those cases, for want of any to test on:",
        ]
        return "\n".join([*lines, *self.outcome.lines()])


def write_int8(
    source: InferenceModel, model: Exportable, destination: Destination, data: Path | ArrayLike | None, warn: Warn
) -> Int8Report:
    """Writes `model`, the exportable form of `source`. If 8 bits ruin it, this raises and writes nothing.

    `data` is a batch folder, a folder of photos, an array of cases, or None for the run's own data.
    """
    if not destination.format.has_int8:
        raise ExportError("--int8 is for ONNX and LiteRT. Give --out a name that ends in .onnx or .tflite.")
    if list(model.inputs) != [0]:
        names = ", ".join(given.name for given in model.inputs.values())
        raise ExportError(f"--int8 is for a model of one input, and this one takes {names}. Leave out --int8.")
    samples = samples_for(source, data, warn)
    calibration = calibrate(model, _as_input(samples.calibration, model.inputs[0]))
    with destination.staged(replace(model, rounding=calibration.rounding)) as path:
        outcome = _compare(source, model, samples, destination.runner(path))
        counts = calibration.products, calibration.in_floats, path.stat().st_size
        report = Int8Report(len(samples.calibration), samples.source, *counts, samples.test_source, outcome)
        if outcome.is_ruined:
            raise ExportError(
                f"8 bits ruin this model, so {destination.path} is not written.\n{report}\n"
                "Export it without --int8. If those are not typical cases, give --data-path some that are."
            )
    return report


def _compare(source: InferenceModel, model: Exportable, samples: Samples, rounded: Runner) -> Outcome:
    given, exact = model.inputs[0], float_runner(model)
    has_head = source.net.costs and not source.trained.preprocessing.pixelwise
    is_scored = has_head and source.head.layer in model.outputs.values()
    comparison = AnswerComparison(model, source.head if is_scored else None, samples.unannotated)
    count = max(VALUES_AT_A_TIME // given.shape.size, 1)
    for images in in_chunks(samples.calibration, count):
        inputs = {given.name: _as_input(images, given)}
        comparison.add_outputs(exact(inputs), rounded(inputs))
    for tests in in_chunks(samples.tests, count):
        inputs = {given.name: _as_input([image for image, _ in tests], given)}
        comparison.add_test(exact(inputs), rounded(inputs), [truth for _, truth in tests if truth is not None])
    return comparison.outcome()


def _as_input(images: Sequence[Image], given: Input) -> NDArray[Any]:
    """A larger image is cut so that the model's own crop falls on its centre."""
    if given.mean is not None and given.shape.pixels > 1:
        sides, crop = (given.shape.height, given.shape.width), given.mean.shape[1:]

        def cut(image: Image) -> Image:
            top, left = ((image.shape[k] - crop[k]) // 2 - (sides[k] - crop[k]) // 2 for k in (0, 1))
            return image[top : top + sides[0], left : left + sides[1]]

        images = list(map(cut, images))
    return np.array(images, given.dtype).reshape(-1, *given.sides)
