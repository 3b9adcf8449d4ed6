"""The report: a few lines from each stage, without what would tell whose machine it is."""

import getpass
import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
TITLE = "gpumodel's GPU check (report format 1)"
FIRST_ERRORS, LAST_LINES, WIDTH = 6, 4, 200
ERROR = re.compile(r"^(FAILED|ERROR) |\b[Ee]rror:|Error\b|^=+ (Invalid|Race|Warning)")


def report(results):
    lines = [TITLE]
    for result in results:
        lines += ["", heading(result), *(f"  {anonymous(line)[:WIDTH]}" for line in _excerpt(result))]
    return "\n".join(lines) + "\n"


def heading(result):
    return f"{result.stage.name}: {result.verdict}, {result.seconds:.0f} s"


def _excerpt(result):
    """The first errors are those that the others follow from."""
    lines = list(dict.fromkeys(line.rstrip() for line in result.output.splitlines() if line.strip()))
    chosen = [line for line in lines if re.search(result.stage.worth_reporting, line)][: result.stage.most_lines]
    if result.verdict != "passed":
        errors = [line for line in lines if ERROR.search(line)]
        failed_tests = [line for line in errors if line.startswith(("FAILED", "ERROR"))]
        chosen += (failed_tests or errors)[:FIRST_ERRORS] + lines[-LAST_LINES:]
    return [line for line in lines if line in chosen]


def anonymous(line):
    """Of a path outside the project, only the file's name stays."""
    line = line.replace(f"{ROOT}/", "").replace(str(ROOT), ".")
    for folder in sorted({sys.prefix, os.environ.get("HOME", "")} - {"", "/"}, key=len, reverse=True):
        line = re.sub(rf"(?<![\w.]){re.escape(folder)}\b", "/.../...", line)  # whole, since it may hold a space
    line = re.sub(r"(?:(?<![\w.])|(?<=-[IL]))/(?:[^\s/:'\"]+/)+", ".../", line)
    line = re.sub(r"\b(GPU|MIG)-[0-9a-f][0-9a-f-]{7,}", r"\1-...", line)
    for name in _own_names():
        line = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "...", line)
    return line


def _own_names():
    host = socket.gethostname()
    names = [host, host.partition(".")[0]]
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    return filter(None, names)
