"""Orders a batch's pieces so that each place of the minibatch, a lane, follows one sequence after another."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class _Waiting:
    """Sequences that have no lane yet, each as the range of its pieces' numbers."""

    def __init__(self, sequences: Sequence[range]) -> None:
        self._in_turn = OrderedDict.fromkeys(sequences)
        self._by_length: defaultdict[int, deque[range]] = defaultdict(deque)
        for sequence in sequences:
            self._by_length[len(sequence)].append(sequence)

    def take(self, room: int) -> range:
        """The next in turn, unless another fills the room exactly, which saves a cut."""
        length = room if self._by_length[room] else len(next(iter(self._in_turn)))
        sequence = self._by_length[length].popleft()
        del self._in_turn[sequence]
        return sequence


def fill_lanes(sequences: Sequence[range], lanes: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each case, the number of its piece, and whether it continues the case that is `lanes` before it.

    Only a batch's last minibatch may be short, so the lanes' lengths are fixed. Rather than fill a lane with cases
    that would count in the costs, a sequence that overruns it is cut, and the rest starts the next lane.
    """
    cases = sum(map(len, sequences))
    pieces, continues = np.empty(cases, np.intp), np.ones(cases, np.bool_)
    waiting, rest = _Waiting(sequences), range(0)
    for lane in range(min(lanes, cases)):
        places = range(lane, cases, lanes)
        own: list[int] = []
        while room := len(places) - len(own):
            sequence = rest or waiting.take(room)
            continues[places[len(own)]] = False
            own += sequence[:room]
            rest = sequence[room:]
        pieces[lane::lanes] = own
    return pieces, continues
