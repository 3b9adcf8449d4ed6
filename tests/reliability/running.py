"""convnet.py in a real process, on a net with crops, shuffling, dropout and batch norm."""

import resource

from gpumodel.runs import read_run
from tests.helpers import tiny_runs
from tests.helpers.running import DEVICE, NEW_RUN, RANDOM_NET, RATES, write_net

RANDOM_RUN = f"{NEW_RUN} --inner-size 6 --shuffle 1 --test-freq 1"


def write_random_net():
    write_net(RANDOM_NET, f"{RATES} [drop] keep=0.7 [out] updatePeriod=3")


def launch(line, **settings):
    return tiny_runs.launch(f"{DEVICE} {line}", tiny_runs.ROOT / "convnet.py", **settings)


def complete(line, **limits):
    """The exit status and the errors. A limit is named as in `resource`, such as AS or CPU."""

    def set_limits():
        for name, value in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    with launch(line, preexec_fn=set_limits) as process:
        errors = process.communicate(timeout=200)[1]
        return process.returncode, errors


def measured(folder):
    """The metrics, less the timings."""
    return [(row.kind, row.step, row.values.get("logprob[0]")) for row in read_run(folder).metrics()]
