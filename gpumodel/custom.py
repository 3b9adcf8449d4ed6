"""What a layer or a cost of your own is written with: see docs/guides/custom-layers.md."""

from gpumodel.net.programs import Weight
from gpumodel.net.tracing import UserCost, UserLayer, UserTensor

Cost = UserCost
Layer = UserLayer
Tensor = UserTensor

__all__ = ["Cost", "Layer", "Tensor", "Weight"]
