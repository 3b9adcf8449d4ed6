"""Holds an sdist and a wheel against the checkout: `contents.py ROOT SDIST WHEEL`. Needs only git and Python."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

PACKAGES = ("gpumodel/", "providers/", "convnet.py", "shownet.py")
FOR_BUILDING = ("csrc/", "release/", "setup.py", "pyproject.toml", "README.md", "LICENSE")
BUILT = {"gpumodel/engine/lib/gpumodel.h", "gpumodel/engine/lib/libgpumodel_cpu.so"}
MADE_FOR_THE_SDIST = ("gpumodel.egg-info/", "PKG-INFO", "setup.cfg")


def source_files(root):
    listing = ["git", "-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    return {name for name in subprocess.check_output(listing, text=True).split("\0") if Path(root, name).is_file()}


def problems(sources, in_sdist, in_wheel):
    for_wheel = {name for name in sources if name.startswith(PACKAGES)} | BUILT
    for_sdist = {name for name in sources if name.startswith(PACKAGES + FOR_BUILDING)}
    found = {
        "The sdist lacks": for_sdist - in_sdist,
        "The sdist has a stray": {name for name in in_sdist - sources if not name.startswith(MADE_FOR_THE_SDIST)},
        "The wheel lacks": for_wheel - in_wheel,
        "The wheel has a stray": {name for name in in_wheel - for_wheel if ".dist-info/" not in name},
    }
    return [f"{problem} {name}" for problem, names in found.items() for name in sorted(names)]


def main(root, sdist, wheel):
    with tarfile.open(sdist) as tar, zipfile.ZipFile(wheel) as archive:
        in_sdist = {member.name.partition("/")[2] for member in tar if member.isfile()}
        in_wheel = {name for name in archive.namelist() if not name.endswith("/")}
    if found := problems(source_files(root), in_sdist, in_wheel):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
