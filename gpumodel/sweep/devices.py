"""The devices of a sweep, each as the options that send a run there."""

from collections.abc import Sequence

from gpumodel.engine.device import count_gpus
from gpumodel.options import OptionsParser
from gpumodel.sweep.errors import SweepError
from providers.cores import usable_cores

CPU = "cpu"
MAX_DEVICES = 128


def device_words(names: Sequence[str], op: OptionsParser) -> list[list[str]]:
    """`names` are GPU numbers and `cpu`, which may repeat. Without any, the training options `op` decide."""
    threads = op.get_value("threads")
    if not names:
        is_one_place = op.get_value("device") == CPU or (op.get_value("ranks") or 1) > 1
        gpus = [] if is_one_place else op.get_value("gpu") or range(count_gpus())
        return [[f"--gpu={gpu}"] for gpu in gpus] or [[]]
    if len(names) > MAX_DEVICES:
        raise SweepError(f"--devices names {len(names)} devices, and the limit is {MAX_DEVICES}.")
    for name in names:
        if name != CPU and not name.isdecimal():
            raise SweepError(f"--devices: {name!r} is neither cpu nor a GPU's number. Write 0,1 or cpu,cpu, say.")
    processes = max(names.count(CPU), 1) * (op.get_value("ranks") or 1)
    share = threads or max(usable_cores() // processes, 1)
    on_cpu = ["--device=cpu", f"--threads={share}"]
    return [on_cpu if name == CPU else ["--device=cuda", f"--gpu={name}"] for name in names]
