"""One file per family of layer types. Importing a file registers its types."""

from gpumodel.net.layers import (
    batchnorm,
    colour,
    convolution,
    costs,
    data,
    dense,
    elementwise,
    geometry,
    joins,
    norms,
    pooling,
    rearranging,
    recurrent,
)

__all__ = [
    "batchnorm",
    "colour",
    "convolution",
    "costs",
    "data",
    "dense",
    "elementwise",
    "geometry",
    "joins",
    "norms",
    "pooling",
    "rearranging",
    "recurrent",
]
