"""Turns batches and tests into measurements."""

from gpumodel.checkpoint import Output
from gpumodel.driver import IGPUModel, events

HINT_AFTER_SECONDS = 10
HINT_ABOVE_SHARE = 0.25


def cost_values(model: IGPUModel, output: Output) -> dict[str, float]:
    """By names such as `logprob[1]`."""
    costs = model.get_costs_per_case(output)
    return {f"{name}[{index}]": value for name, values in costs.items() for index, value in enumerate(values)}


class Measures(events.Observer):
    def __init__(self, model: IGPUModel) -> None:
        super().__init__(model)
        self._seconds = self._waited = 0.0
        self._has_hinted = False

    def notify(self, event: events.Event) -> None:
        model = self.model
        match event:
            case events.BatchFinished(output=output, seconds=seconds, waited=waited):
                values = cost_values(model, output)
                if values:
                    values["images_per_second"] = round(output[1] / seconds, 1)
                values |= {"wait_seconds": round(waited, 6), "compute_seconds": round(seconds - waited, 6)}
                model.measure("train", values | {f"rate/{name}": rate for name, rate in model.get_rates().items()})
                self._watch_waiting(seconds, waited)
            case events.TestFinished(output, whole_range=whole_range) if not model.test_only:
                model.measure("test", cost_values(model, output), whole_range=whole_range)

    def _watch_waiting(self, seconds: float, waited: float) -> None:
        self._seconds += seconds
        self._waited += waited
        share = self._waited / self._seconds
        if self._seconds >= HINT_AFTER_SECONDS and share > HINT_ABOVE_SHARE and not self._has_hinted:
            self._has_hinted = True
            text = (
                f"Data is the bottleneck: {share:.0%} of the training time went on waiting for it. "
                "Put it on a faster disk, store it ready to use, or let the provider do less."
            )
            self.model.notify(events.Notice(text, warning=True))
