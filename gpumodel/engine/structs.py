"""C structs that keep alive what they point to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.engine.library import ffi


@dataclass
class Struct:
    """A C struct and the owners of what it points to, which cffi would otherwise free."""

    pointer: Any = None
    owners: list[object] = field(default_factory=list)

    def items(self, c_type: str, values: Sequence[object]) -> Any:
        self.owners.append(ffi().new(f"{c_type}[]", values))
        return self.owners[-1]

    def array(self, c_type: str, values: NDArray[Any], dtype: type) -> Any:
        self.owners.append(ffi().from_buffer(f"{c_type}[]", np.ascontiguousarray(values, dtype)))
        return self.owners[-1]
