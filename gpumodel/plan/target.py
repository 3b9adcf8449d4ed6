"""What a plan is made for."""

from dataclasses import dataclass
from typing import Literal

from gpumodel.plan.graph import Precision

Method = Literal["patches", "winograd", "library"]


@dataclass(frozen=True)
class Target:
    device: Literal["cpu", "cuda"] = "cpu"
    precision: Precision = "f32"
    tf32: bool = False  # products may round their fp32 factors to TF32
    threads: int = 1
    library: bool = False  # oneDNN or cuDNN is there
    bf16: bool = False  # the hardware multiplies in bf16
    own_bf16: bool = False  # and so do our own kernels
    matrix_units: bool = False
    rank: int = 0
    ranks: int = 1
    share_norm: bool = False  # batch norm takes its moments over all ranks' cases
    room: int = 0  # bytes of a GPU that a net may fill so that its streams overlap; a larger one is packed tightly

    # Optimisations, which tests turn off to hold the results against each other.
    fuse: bool = True
    reuse_memory: bool = True
    tiles: bool = True
    method: Method | None = None  # for every product that it suits

    @property
    def fuses_on_cpu(self) -> bool:
        """For the joined ops that a GPU has no kernels for."""
        return self.fuse and self.device == "cpu"

    @property
    def fuses_on_gpu(self) -> bool:
        return self.fuse and self.device == "cuda"

    @property
    def uses_library(self) -> bool:
        """Unasked, a CPU does so only for bf16 instructions that our own kernels do not use."""
        if self.device == "cuda":
            return self.library and self.method != "patches"
        if not self.library or (self.precision == "bf16" and not self.bf16):
            return False
        if self.method:
            return self.method == "library"
        return self.precision == "bf16" and (self.matrix_units or not self.own_bf16)
