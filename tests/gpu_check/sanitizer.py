"""A stage: runs a command under one of compute-sanitizer's tools. `sanitizer.py TOOL COMMAND...`"""

import os
import shutil
import sys

from tests.gpu_check.stages import SKIPPED_STATUS

# Only the kernels in our namespace, gm, are watched for races: NVIDIA's own would take all of the time.
FILTERS = {"memcheck": (), "racecheck": ("--kernel-name", "kns=2gm")}


def main(tool, *command):
    program = shutil.which("compute-sanitizer")
    if not program:
        print("compute-sanitizer, which comes with the CUDA toolkit, is not on the PATH")
        sys.exit(SKIPPED_STATUS)
    # Some tests ask for what a CUDA call must refuse.
    options = "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"
    os.execv(program, [program, *options, *FILTERS[tool], *command])


if __name__ == "__main__":
    main(*sys.argv[1:])
