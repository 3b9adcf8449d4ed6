"""The rates that the updates read at each step."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpumodel.net.builder import Parameter


class Rates(NamedTuple):
    """The fields of gm_rate."""

    take: float = 0
    gain: float = 0
    decay: float = 0
    momentum: float = 0
    stride: float = 0
    due: bool = False


@dataclass(frozen=True)
class Fill:
    """How full a batch's minibatches are."""

    share: float = 1.0  # of the cases that they could hold
    passes: int = 1  # that they take together

    def of_update(self, period: int) -> float:
        """The share of a whole step that an update is worth. Its passes in other batches count as full."""
        return 1 - (1 - self.share) * min(1, self.passes / period)


@dataclass(frozen=True)
class Pace:
    """What the rates of one step depend on."""

    progress: float  # at the start of the batch
    step_progress: float
    cases: float  # that a pass's gradient is divided by
    due: frozenset[int]  # the periods that end with this step
    fill: Fill


@dataclass(frozen=True)
class RateColumn:
    use: Parameter
    role: Literal["at once", "accumulate", "pending", "orthogonal"]
    scale: float = 1.0  # of an orthogonal direction

    def at(self, pace: Pace) -> Rates:
        use, owner = self.use, self.use.owner or self.use
        rate = use.rate.at(pace.step_progress if use.rate.smooth else pace.progress)
        cases = owner.period * (math.ceil(pace.cases) if use.slot.key == "biases" else pace.cases)
        adaptive = owner.optimizer.has_moments
        # cuda-convnet sums gradients that are already multiplied by their rates. A norm or a moment needs them bare.
        rated_sums = use.own_rate and not adaptive and not owner.clip
        if self.role == "accumulate":
            weight = rate if rated_sums else use.rate.base / owner.rate.base if use.own_rate else 1
            return Rates(take=weight / cases)

        fill = pace.fill.of_update(owner.period)
        decay, due = rate * max(use.decay, 0) * fill, owner.period in pace.due
        if self.role == "orthogonal":
            return Rates(take=1, gain=rate * self.scale * fill, decay=decay, due=due)
        take = 1 / cases if self.role == "at once" else 1
        gain = take if adaptive or (rated_sums and self.role == "pending") else take * rate
        # Fewer cases give a smaller gradient. A clip must not see that, and an adaptive rule would not.
        return Rates(take / fill if owner.clip else take, gain, decay, use.momentum, rate * fill, due)
