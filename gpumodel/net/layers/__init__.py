"""One file per family of layer types. Importing a file registers its types."""

from gpumodel.net.layers import (
    batchnorm,
    colour,
    convolution,
    costs,
    data,
    dense,
    distances,
    elementwise,
    geometry,
    joins,
    norms,
    pixel_costs,
    pooling,
    rearranging,
    recurrent,
    upsampling,
)

__all__ = [
    "batchnorm",
    "colour",
    "convolution",
    "costs",
    "data",
    "dense",
    "distances",
    "elementwise",
    "geometry",
    "joins",
    "norms",
    "pixel_costs",
    "pooling",
    "rearranging",
    "recurrent",
    "upsampling",
]
