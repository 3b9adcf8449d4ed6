"""Checks gpumodel on this machine's GPU, offline and within ten minutes, and writes a report. See README.md here."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from tests.gpu_check import plan
from tests.gpu_check.report import ROOT, heading, report
from tests.gpu_check.stages import run_stages


def check(stages, folder, variables):
    """Whether all went well. The report is written anew after each stage, so an interrupt leaves one."""
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | variables
        environment |= {
            "XDG_CACHE_HOME": scratch,  # so that no self-check is remembered
            "TMPDIR": scratch,  # so that a stage that is killed leaves nothing
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONUNBUFFERED": "1",
            "COLUMNS": "200",
        }
        for result in run_stages(stages, folder, cwd=ROOT, env=environment):
            results.append(result)
            (folder / "report.txt").write_text(report(results))
            print(heading(result), flush=True)
    print(f"\n{report(results)}\nThis report is {folder / 'report.txt'}, and each stage's log lies beside it.")
    return not any(result.is_bad for result in results)


def main():
    names = [stage.name for stage in plan.on_a_card()]
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the stages to run")
    parser.add_argument("--rehearse", action="store_true", help="run on the emulator, with less work")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu-check", help="for the report and the logs")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the stage under way is ended too
    folder = args.folder.resolve()
    if args.rehearse:
        from tests.cuda.emulation import emulated_environment  # a real check must start even without NumPy

        stages, variables = plan.in_a_rehearsal(), emulated_environment()
    else:
        stages, variables = plan.on_a_card(), {"GPUMODEL_LIBRARIES": str(folder / "lib")}
    try:
        return not check([stage for stage in stages if stage.name in args.only], folder, variables)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
