"""Times two threads against one, beside what the machine gives two engines that share nothing.

    python benchmarks/threads.py LAYERS.cfg PARAMS.cfg --side 32 --classes 10

The three take batches of random colour images in turn, so that a drift in the machine's speed falls on all.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpumodel.engine import TRAIN, Device, DeviceSettings, Engine, target_for
from gpumodel.engine.feeds import Matrix
from gpumodel.net import DataSpec, Net, Shape, initial_state, read_net
from providers import PixelBatch

MINIBATCH = 128


def new_engine(net: Net, threads: int, precision: str) -> Engine:
    device = Device("cpu", DeviceSettings(threads=threads))
    return Engine(device, net, initial_state(net, 1), target_for(device, precision), MINIBATCH, seed=1)


def random_batch(cases: int, side: int, classes: int) -> list[Matrix]:
    random = np.random.default_rng(0)
    placements = np.zeros((cases, 4), np.int32)
    placements[:, 0] = np.arange(cases)
    pixels = random.integers(256, size=(cases, side, side, 3), dtype=np.uint8)
    labels = random.integers(classes, size=(1, cases)).astype(np.float32)
    return [PixelBatch(pixels, placements, np.full((side, side, 3), 127.5, np.float32)), labels]


def rate(engines: list[Engine], batch: list[Matrix]) -> float:
    """Each engine's own rate counts, so that the quicker one's wait for the other does not."""

    def own_rate(engine: Engine) -> float:
        start = time.perf_counter()
        engine.start_batch(batch, TRAIN)
        return engine.finish_batch().cases / (time.perf_counter() - start)

    with ThreadPoolExecutor(len(engines)) as pool:
        return sum(pool.map(own_rate, engines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("definition")
    parser.add_argument("parameters")
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--cases", type=int, default=4 * MINIBATCH, help="in a batch")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()

    image = Shape(3, arguments.side, arguments.side)
    data = DataSpec({0: image.size, 1: 1}, {0: image}, arguments.classes)
    net = read_net(arguments.definition, arguments.parameters, data)
    batch = random_batch(arguments.cases, arguments.side, arguments.classes)
    single, double, second = (new_engine(net, threads, arguments.precision) for threads in (1, 2, 1))
    setups = [single], [double], [single, second]
    rounds = [[rate(engines, batch) for engines in setups] for _ in range(1 + arguments.rounds)][1:]
    for column, title in (1, "Two threads"), (2, "Two separate engines"):
        low, middle, high = statistics.quantiles(rates[column] / rates[0] for rates in rounds)
        print(f"{title} over one thread: {middle:.2f}x (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    main()
