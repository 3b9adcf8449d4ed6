"""Work on all cores, with a progress bar and only a few results in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from providers.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_PER_TASK = 16
_TASKS_PER_CORE = 4


def pieces(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def with_progress(items: Iterable[Item], title: str, total: int, unit: str) -> Iterable[Item]:
    """The bar shows only on a terminal."""
    from tqdm import tqdm

    return tqdm(items, title, total, unit=f" {unit}", disable=None, leave=False)


def map_pieces(
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item], at_a_time: int = _ITEMS_PER_TASK
) -> Iterator[Result]:
    """Gives `work` a few items at a time, and yields its results in order."""
    cores = usable_cores()
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(cores) as pool:
        for piece in pieces(items, at_a_time):
            pending.append(pool.submit(work, piece))
            if len(pending) > _TASKS_PER_CORE * cores:
                yield pending.popleft().result()
        for task in pending:
            yield task.result()


def map_items(
    work: Callable[[Item], Result], items: Sequence[Item], at_a_time: int = _ITEMS_PER_TASK
) -> Iterator[Result]:
    for results in map_pieces(lambda piece: [work(item) for item in piece], items, at_a_time):
        yield from results
