"""Which hyper-parameters differ between a run as it was saved and as it goes on."""

from dataclasses import dataclass

from gpumodel.net.description import parameter_texts
from gpumodel.net.graph import Net
from gpumodel.net.layers.trainable import Trainable


@dataclass(frozen=True)
class Change:
    layer: str
    key: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"Layer '{self.layer}' {self.key}: {self.old} -> {self.new}"


def parameter_changes(old: Net, new: Net, old_progress: float = 0.0, new_progress: float = 0.0) -> list[Change]:
    """Lists what differs. The progresses are the next batch's, under the run's stored length and its new one."""
    changes = []
    for name, layer in new.layers.items():
        earlier = old.layers[name]
        before, after = parameter_texts(earlier), parameter_texts(layer)
        for key in before | after:
            if before.get(key) != after.get(key):
                changes.append(Change(name, key, before.get(key, "unset"), after.get(key, "unset")))
        if isinstance(earlier, Trainable) and isinstance(layer, Trainable):
            rates_before, rates_after = _rates(earlier, old_progress), _rates(layer, new_progress)
            for key, rate in rates_after.items():
                if before.get(key) == after.get(key) and earlier.frozen == layer.frozen and rates_before[key] != rate:
                    changes.append(Change(name, f"{key} at this point of its schedule", rates_before[key], rate))
    return changes


def _rates(layer: Trainable, progress: float) -> dict[str, str]:
    schedules = {"epsW": layer.weight_rates} | ({"epsB": (layer.bias_rate,)} if layer.use_bias else {})
    return {key: ",".join(f"{rate.at(progress):.6g}" for rate in rates) for key, rates in schedules.items()}
