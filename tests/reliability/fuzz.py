"""Runs a parser's property tests with one seed after another: python -m tests.reliability.fuzz PARSER SECONDS [SEED]"""

import argparse
import inspect
import os
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import wraps
from itertools import count
from pathlib import Path

import hypothesis

from tests.checkpoint import test_format
from tests.helpers.running import write_data, write_net
from tests.net import test_properties as nets
from tests.options import test_parser
from tests.reliability import test_properties as convnet

TESTS = {
    "options": [
        test_parser.test_any_command_line_gives_typed_values_or_a_clear_error,
        convnet.test_any_options_outlast_a_resume_or_are_refused,
    ],
    "cfg": [test for test in vars(nets).values() if hypothesis.is_hypothesis_test(test)],
    "checkpoints": [
        test_format.test_any_tree_comes_back_the_same,
        test_format.test_a_wrong_structure_with_a_right_checksum_loads_or_is_refused,
        convnet.test_a_checkpoint_with_a_wrong_entry_resumes_or_is_refused,
    ],
}


def fuzz(tests, seconds, first_seed):
    """Returns the number of inputs tried. Hypothesis raises the smallest that fails."""
    inputs = count()

    def counted(test):
        @wraps(test)
        def call(*arguments, **keywords):
            next(inputs)
            test(*arguments, **keywords)

        return call

    for test in tests:
        test.hypothesis.inner_test = counted(test.hypothesis.inner_test)
    deadline, seeds = time.monotonic() + seconds, count(first_seed)
    while time.monotonic() < deadline:
        for test in tests:
            fixtures = {name: Path(name) for name in inspect.signature(test).parameters}  # each is a scratch file
            hypothesis.seed(next(seeds))(test)(**fixtures)
    return next(inputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parser", choices=TESTS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as nowhere:
        os.chdir(folder)
        write_data()
        write_net()
        with redirect_stdout(nowhere), redirect_stderr(nowhere):
            tried = fuzz(TESTS[given.parser], given.seconds, given.seed)
    print(f"{given.parser}: {tried:,} inputs, each with a result or a clear error")
