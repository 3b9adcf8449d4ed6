"""A .npy file that grows, so that its rows need not fit in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from providers.outputs import OutputPath


@contextmanager
def growing_array(out: OutputPath, columns: int) -> Iterator[Callable[[NDArray[np.floating]], object]]:
    with out.open() as file:

        def write_header(rows: int) -> None:
            """NumPy pads it so that its length doesn't depend on the number of rows."""
            file.seek(0)
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)}
            )

        write_header(0)
        start = file.tell()
        yield lambda rows: file.write(rows.astype("<f4").tobytes())
        write_header((file.tell() - start) // (4 * columns))
