"""The driver's hooks for the records and the log, filled in for a net of layers."""

from typing import Any

from gpumodel.checkpoint import Output
from gpumodel.driver import IGPUModel
from gpumodel.driver.log_hooks import RULE_WIDTH
from gpumodel.model import report
from gpumodel.model.layers import Layers
from gpumodel.model.options import Settings
from gpumodel.model.session import Session
from gpumodel.model.tuning import Tuning
from gpumodel.net import Net
from gpumodel.net.masks import sparsity


class Reporting(IGPUModel):
    """The part of `ConvNet` that only tells; it changes nothing."""

    settings: Settings
    net: Net
    layers: Layers
    net_description: dict[str, Any]
    class_names: list[str]
    session: Session
    _tuning: Tuning
    _device_text: str

    # The records

    def get_costs_per_case(self, output: Output) -> dict[str, list[float]]:
        costs = super().get_costs_per_case(output)
        return costs | {
            name: cost.per_case(output[0][name], output[1]) for name, cost in self.net.costs.items() if name in costs
        }

    def get_rates(self) -> dict[str, float]:
        """Layers with the same schedule go under the first one's name."""
        names = {layer.weight_rates[0]: name for name, layer in reversed(self.net.trainable.items())}
        return {name: rate.at(self.get_progress()) * self._tuning.rate_factor for rate, name in names.items()}

    def get_finish_time(self) -> float | None:
        return self.session.finish_time

    def is_steered(self) -> bool:
        return super().is_steered() or bool(self.settings.plateau_tests)

    def get_hyperparameters(self) -> dict[str, str]:
        sections = [*self.net_description["definition"], *self.net_description["parameters"].items()]
        values = {f"{layer}.{key}": text for layer, texts in sections for key, text in texts.items()}
        pruned = sparsity(self.net, self.layers)
        return values | ({"sparsity": f"{pruned:.4g}"} if pruned else {})

    # The log

    def describe_device(self) -> str:
        return self._device_text

    def get_repeated_options(self) -> list[str]:
        return [*super().get_repeated_options(), "device", "ranks", "threads", "multiview_test", "visualizer_class"]

    def print_costs(self, cost_outputs: Output) -> None:
        sums, cases = cost_outputs
        for name, cost in self.net.costs.items():
            if name in sums:
                print(f"{name}:  {cost.text(sums[name], cases, self.class_names)}", end=" ")

    def print_test_results(self) -> None:
        super().print_test_results()
        print("-" * RULE_WIDTH, *report.weight_lines(self.net, self.layers), "-" * RULE_WIDTH, sep="\n")

    def cleanup(self) -> None:
        super().cleanup()
        if self.settings.profile and self.session.is_idle:
            for table in report.profile_tables(self.session.engine):
                print(table)
