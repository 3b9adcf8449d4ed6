"""What a net needs to know about the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpumodel.net.builder import Shape


@dataclass(frozen=True)
class DataSpec:
    """Describes the data by matrix index: the values per case and, where known, their shape as an image."""

    dims: Mapping[int, int] | Callable[[int], int]
    shapes: Mapping[int, Shape] = field(default_factory=dict)
    classes: int | None = None
    task: str | None = None  # what matrix 1 holds, if the data says: classes, labels or regression
    balanced_weights: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # by cost, once they are counted

    def width(self, matrix: int) -> int | None:
        """The values in a case of a matrix, or None where there is no such matrix."""
        try:
            return int(self.dims[matrix] if isinstance(self.dims, Mapping) else self.dims(matrix))
        except LookupError:
            return None


@dataclass(frozen=True)
class Labels:
    """A row of a matrix that the cost `layer` reads as class numbers, 0 to `classes - 1`."""

    matrix: int
    row: int
    classes: int
    layer: str
