"""Short digests of stored images, by which a copy is known under any name and in any folder."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.folder import Meta

DIGESTS_KEY = "case_digests_v1"  # of a meta: for each batch's number, its cases' digests

Digests = NDArray[np.int64]


def case_digest(data: NDArray[Any] | bytes) -> int:
    """The digest of a case as a batch stores it: a JPEG, or its values plane by plane."""
    content = data if isinstance(data, bytes) else data.tobytes()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)


def digests_of(cases: Iterable[NDArray[Any] | bytes]) -> Digests:
    return np.fromiter(map(case_digest, cases), np.int64)


def recorded_digests(meta: Meta, batches: Iterable[int]) -> Digests | None:
    """The digests of these batches' cases, or None unless the meta records them all."""
    recorded = meta.get(DIGESTS_KEY, {})
    found = [recorded.get(number) for number in batches]
    return None if any(digests is None for digests in found) else np.concatenate(found)
