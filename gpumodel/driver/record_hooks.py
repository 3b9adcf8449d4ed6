"""The hooks from which observers learn what a model is and does. None need be defined."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gpumodel.checkpoint import Output
from gpumodel.driver.watch_options import WatchSettings


class RecordHooks:
    watching: WatchSettings

    def get_costs_per_case(self, output: Output) -> dict[str, list[float]]:
        """Empty for a model whose outputs have a form of their own."""
        try:
            costs, cases = output
            return {str(name): [float(value) / cases for value in sums] for name, sums in costs.items()}
        except (AttributeError, TypeError, ValueError, ZeroDivisionError):
            return {}

    def get_rates(self) -> dict[str, float]:
        """The learning rates of the latest training batch."""
        return {}

    def get_images(self) -> dict[str, NDArray[Any]]:
        """For TensorBoard, at each test. In 0..1: (height, width), or (height, width, 3)."""
        return {}

    def get_hyperparameters(self) -> dict[str, str]:
        """Settings that are not options."""
        return {}

    def get_source_files(self) -> list[Path]:
        """To be copied into the run folder, beside the modules of the model and the provider."""
        return []

    def get_finish_time(self) -> float | None:
        """After `finish_batch`: the `time.perf_counter()` at which the computing ended, if that is known."""
        return None

    def is_steered(self) -> bool:
        """Whether an option shows that the user goes by the metric."""
        settings = self.watching
        return bool(settings.valid_batch_range or settings.watched_metric or settings.stop_patience)

    def goes_by_metric(self) -> bool:
        """Whether the metric decides anything: the rates, the end, or which checkpoint is kept."""
        return self.is_steered() or bool(self.watching.keep_best)
