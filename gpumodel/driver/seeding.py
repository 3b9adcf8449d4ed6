"""The run's seed, and the global generators that users' code draws from."""

import os
import random
from enum import IntEnum

import numpy as np

from gpumodel.options import OptionsParser
from gpumodel.options.parser import spellings


class Purpose(IntEnum):
    TRAIN_BATCH = 1
    TEST_BATCH = 2
    PROVIDERS = 3
    MODEL = 4


def choose_seed(op: OptionsParser) -> int:
    """Gives a run without a seed one to keep. A script's own --seed counts, as does cuda-convnet's variable."""
    option = op.builtin("seed")
    if option is None:
        return 0
    if option.value is None:
        scripts = spellings(op.options.values()).get("--seed")
        if scripts and scripts.value_given and isinstance(scripts.value, int) and scripts.value >= 0:
            option.set_value(str(scripts.value))
        else:
            option.set_value(os.environ.get("CONVNET_RANDOM_SEED") or str(random.SystemRandom().randrange(2**31)))
    return int(option.value)


def seed_globals(seed: int, purpose: Purpose, *place: int) -> None:
    words = np.random.SeedSequence([part % 2**64 for part in (seed, purpose, *place)]).generate_state(4)
    np.random.seed(words)
    random.seed(words.tobytes())
