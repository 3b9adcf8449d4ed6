"""A test in which each image is seen through several views."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine import BatchResult
from gpumodel.errors import ModelStateException
from gpumodel.inference.batches import Checked
from gpumodel.model.session import Session
from gpumodel.net import Net
from gpumodel.net.errors import quoted, suggestion
from gpumodel.net.layers.costs import LogReg
from gpumodel.net.layers.elementwise import Softmax
from gpumodel.plan import Purpose
from providers import DataProviderException
from providers.augmentation import Averaging

Floats = NDArray[np.float32]


def logreg_layers(net: Net) -> dict[str, LogReg]:
    return {name: cost for name, cost in net.costs.items() if isinstance(cost, LogReg)}


def named_logreg(net: Net, name: str) -> LogReg:
    """Without a name, the only one."""
    costs = logreg_layers(net)
    if not name and len(costs) == 1:
        return next(iter(costs.values()))
    if name not in costs:
        problem = f"{quoted(name)} is no cost.logreg layer" if name else "must name a cost.logreg layer"
        raise ModelStateException(f"--logreg-name {problem}; {suggestion(name, costs)}")
    return costs[name]


class ViewAverager:
    """A cost.logreg reports on the probabilities averaged over the views, and any other cost on one view."""

    def __init__(
        self, session: Session, batch: Checked, views: int | Averaging, name: str, probs: Floats | None
    ) -> None:
        """A count of views stands for their plain mean."""
        averaging = views if isinstance(views, Averaging) else Averaging.of_crops(views)
        self._session, self._batch, self._averaging = session, batch, averaging
        self._images, left_over = divmod(batch.cases, averaging.views)
        if left_over:
            raise DataProviderException(
                f"The test batch has {batch.cases} cases, which is no multiple of its {averaging.views} views."
            )
        net = session.net
        self._probs = probs
        self._named = named_logreg(net, name) if name or probs is not None else None
        self._costs = [self._named] if self._named and net.dialect == 1 else list(logreg_layers(net).values())
        inputs = dict.fromkeys(layer for cost in self._costs for layer in cost.inputs)
        self._purpose = Purpose(training=False, features=tuple(inputs))

    def start(self) -> None:
        """The reported view runs apart, and last, since the engine adds up each cost over all that it is given."""
        self._session.start(self._views(self._others or [0]), self._purpose, self._conclude)

    @property
    def _others(self) -> list[int]:
        return [view for view in range(self._averaging.views) if view != self._averaging.reported_view]

    def _views(self, views: list[int]) -> Checked:
        return self._batch.select(np.arange(self._batch.cases).reshape(-1, self._images)[views].ravel())

    def _conclude(self, first: BatchResult) -> BatchResult:
        results, reported = [first], self._averaging.reported_view
        if first.complete and self._others:
            results.append(self._session.run(self._views([reported]), self._purpose))
        last = results[-1]
        if not last.complete:
            return last
        costs = dict(last.costs)
        for cost in self._costs:
            labels, probs = cost.inputs
            *views, apart = (
                view
                for result in results
                for view in result.features[probs].reshape(-1, self._images, cost.sources[1].outputs)
            )
            views.insert(reported, apart)
            averaged = self._averaging.combine(views, isinstance(cost.sources[1], Softmax))
            truth = last.features[labels].ravel().astype(int)
            costs[cost.name] = logreg_sums(averaged, truth, cost.reported_k, cost.class_weights)
            if self._probs is not None and cost is self._named:
                self._probs[...] = averaged
        return replace(last, costs=costs)


def logreg_sums(
    probs: NDArray[np.floating], labels: NDArray[np.integer], topk: int, class_weights: Sequence[float] | None = None
) -> list[float]:
    """The cost, and the top-1 and top-k errors. Classes tied with the true one share the places that are left."""
    true = np.take_along_axis(probs, labels[:, None], axis=1)
    above, tied = (probs > true).sum(axis=1), (probs == true).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = [1 - np.clip((places - above) / tied, 0, 1) for places in (1, topk)]
        weights = np.take(class_weights, labels[:, None]) if class_weights else 1
        return [float(values.sum()) for values in (np.where(weights, -weights * np.log(true), 0), *errors)]
