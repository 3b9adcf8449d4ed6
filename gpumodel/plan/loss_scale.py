"""Dynamic loss scaling, which keeps small gradients within the range of fp16."""

from dataclasses import dataclass

from gpumodel.net.builder import Slot
from gpumodel.plan.graph import Op, Tensor
from gpumodel.plan.matrices import total

WHOLE_NET = ""  # in place of a layer's name, so that every rank runs the op


@dataclass(frozen=True)
class LossScale:
    """The device adjusts it: see csrc/ops/loss_scale.h."""

    scale: float = 1024.0  # on each case's own gradient, which is not yet divided by the minibatch's size
    steps: int = 0  # since it last changed


def unscale(ops: list[Op], gradients: dict[Slot, Tensor], scale: Tensor) -> tuple[dict[Slot, Tensor], Tensor]:
    """Appends the ops that take the scale out of the gradients, and adjust it.

    Returns the true gradients, and a value that is 0 if any has overflowed. They are then all zeros.
    """
    summed = total(ops, [(slot.layer, gradient) for slot, gradient in gradients.items()])
    factor = Tensor(1, per_case=False)
    ops.append(Op("adjust_scale", WHOLE_NET, {"sum": summed}, {"scale": scale, "y": factor}))
    true = {slot: gradient.gradient() for slot, gradient in gradients.items()}
    ops += [Op("rescale", slot.layer, {"x": gradients[slot], "factor": factor}, {"y": y}) for slot, y in true.items()]
    return true, factor
