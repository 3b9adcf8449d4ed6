"""What the brief log says of a net that learns masks or pictures."""

import math
from pathlib import Path

from gpumodel.checkpoint import Output
from gpumodel.model.narration import NetNarrator, gpumodel_command
from gpumodel.net.errors import listed
from gpumodel.observers.narrator import Command, Figures, Narrator, counted
from gpumodel.text import one_line
from providers.datasets.splitting import HELD_OUT, TEST, TRAIN
from providers.pixelwise.provider import COUNTS_KEY, FILES_KEY, PIXELS_KEY
from providers.sides import picture_size_text

HEADINGS = {"iou": "IoU", "dice": "Dice", "accuracy": "accuracy", "psnr": "PSNR"}
MOST_CLASSES_NAMED = 6


class PixelNarrator(NetNarrator):
    def describe_data(self) -> str:
        model, meta = self.model, self.model.test_data_provider.batch_meta
        counts, (_, height, width) = meta.get(COUNTS_KEY, {}), self._record.crop_shape or (0, 0, 0)
        verbs = {TRAIN: "train", TEST: "validate" if HELD_OUT in counts else "test", HELD_OUT: "test"}
        uses = ", ".join(f"{count:,} to {verbs[part]}" for part, count in counts.items())
        patch = picture_size_text(height, width)
        lines = [f"{counted(sum(counts.values()), 'picture')}, in patches of {patch}: {uses}"]
        if sum(pixels := meta.get(PIXELS_KEY, ())):
            shares = [
                f"{one_line(name)} ({_share(count / sum(pixels))})"
                for name, count in zip(model.class_names, pixels, strict=False)
            ]
            lines.append(f"{counted(len(pixels), 'class')}: {listed(shares, MOST_CLASSES_NAMED)}")
        return "\n".join(lines)

    def loss(self, output: Output) -> float | None:
        """The whole objective, since masks have two costs."""
        values, costs = self.model.get_costs_per_case(output), self.model.net.costs
        return (
            sum(costs[name].coeff * own[0] for name, own in values.items() if name in costs and own) if values else None
        )

    def figures(self, output: Output, validation: bool) -> Figures:
        if not (scores := self._scorer and self._scorer.of_pixels(validation)):
            return Figures(self.loss(output))
        metrics, watched = scores.metrics(), self.model.watching.watched_metric.removeprefix("max:")
        name = watched if watched in metrics else next(iter(metrics))
        return Figures(
            self.loss(output), None if math.isnan(metrics[name]) else metrics[name], HEADINGS[name], name != "psnr"
        )

    def verdict(self, output: Output) -> str:
        if not (scores := self._scorer and self._scorer.of_pixels(validation=False)):
            return Narrator.verdict(self, output)
        return f"On the test pictures, patch by patch, {scores.verdict()}"

    def uses(self, checkpoint: Path) -> dict[str, Command]:
        program, run = gpumodel_command(), str(checkpoint)
        commands = {"predict": [*program, "predict", run, "PICTURES", "--out", "FOLDER"]}
        if any(self.model.test_data_provider.batch_meta.get(FILES_KEY, {}).values()):
            commands["evaluate"] = [*program, "evaluate", run]
        return commands | {"export": [*program, "export", run, "--out", "model.onnx"]}


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or not share else "under 0.1%"
