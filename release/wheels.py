"""Packs linked libraries as manylinux wheels: `wheels.py LIBRARIES DIST`. `make wheel` runs it.

The main wheel is the sdist's, with the CPU library in place of the sources. Each extra's library gets a wheel of its
own, which the extra pins by a local version (`1.0+digest`). PyPI takes no such version, so no stranger can supply it.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
REQUIRES = "Requires-Dist: "


@dataclass(frozen=True)
class Companion:
    """The wheel with an extra's library."""

    extra: str
    only_to_compile: tuple[str, ...]  # of the extra's requirements
    linked: tuple[str, ...]  # libraries that auditwheel must not copy in
    holds_code_of: str
    licence: str  # of that code


COMPANIONS = (
    Companion(
        "cuda",
        ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-cccl", "nvidia-cuda-runtime"),
        ("libcudnn.so.9", "libcublasLt.so.13"),
        "nvidia-cuda-runtime",
        "LicenseRef-NVIDIA-Proprietary",
    ),
    # libdnnl takes the system's OpenMP. With a copy of our own, the two would not agree on their threads.
    Companion(
        "onednn", ("onednn-devel-cpu-gomp",), ("libdnnl.so.3", "libgomp.so.1"), "onednn-devel-cpu-gomp", "Apache-2.0"
    ),
)


def main(libraries: Path, dist: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        _run("build", "--no-isolation", "--outdir", work, ROOT)
        _run("wheel", "unpack", "--dest", work / "trees", *work.glob("*.whl"))
        [tree] = (work / "trees").iterdir()
        for folder, linked in arrange(tree, libraries).items():
            packed = Path(tempfile.mkdtemp(dir=work))
            _run("wheel", "pack", "--dest-dir", packed, folder)
            left_out = [f"--exclude={name}" for name in linked]
            _run("auditwheel", "repair", "--wheel-dir", work / "done", *left_out, *packed.iterdir())

        dist.mkdir(parents=True, exist_ok=True)
        for earlier in dist.glob("gpumodel*.whl"):  # or `dist/gpumodel-*.whl` would name two
            earlier.unlink()
        for file in [*work.glob("*.tar.gz"), *sorted((work / "done").iterdir())]:
            print(f"  wrote    {shutil.copy(file, dist)} ({file.stat().st_size / 2**20:.1f} MiB)")


def arrange(tree: Path, libraries: Path) -> dict[Path, Sequence[str]]:
    """Turns an unpacked wheel with sources into the main one, and lays the companions beside it.

    Gives each wheel's folder, with the libraries that it links to and must not hold.
    """
    engine, [info] = tree / "gpumodel/engine", tree.glob("*.dist-info")
    version = f"{metadata.Distribution.at(info).version}+{_digest(engine / 'csrc')}"
    shutil.rmtree(engine / "csrc")
    (engine / "lib").mkdir()
    for name in "gpumodel.h", "libgpumodel_cpu.so":
        shutil.copy(libraries / name, engine / "lib")

    head, _, description = (info / "METADATA").read_text("utf-8").partition("\n\n")
    fields = head.split("\n")
    wheels: dict[Path, Sequence[str]] = {tree: ()}
    for companion in COMPANIONS:
        marker = f'extra == "{companion.extra}"'
        own = [field for field in fields if field.startswith(REQUIRES) and field.endswith(marker)]
        fields = [field for field in fields if field not in own]
        if needs := _run_time_needs(companion, own):
            fields.append(f"{REQUIRES}gpumodel-{companion.extra}=={version}; {marker}")
        if (library := libraries / f"libgpumodel_{companion.extra}.so").exists():
            folder = tree.with_name(companion.extra)
            _lay_out(companion, folder, library, version, needs, info / "WHEEL")
            wheels[folder] = companion.linked
    (info / "METADATA").write_text("\n".join([*fields, "", description]), "utf-8")
    return wheels


def _digest(sources: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, sources.rglob("*"))):
        digest.update(file.read_bytes())
    return f"src{digest.hexdigest()[:8]}"  # without a letter, a leading zero would be dropped


def _run_time_needs(companion: Companion, fields: Sequence[str]) -> list[str]:
    listed = (Requirement(field.removeprefix(REQUIRES)) for field in fields)
    here = (need for need in listed if need.marker and need.marker.evaluate({"extra": companion.extra}))
    return [f"{need.name}{need.specifier}" for need in here if need.name not in companion.only_to_compile]


def _lay_out(companion: Companion, folder: Path, library: Path, version: str, needs: list[str], tags: Path) -> None:
    """It does not require gpumodel, which pip would then look for on an index."""
    name = f"gpumodel_{companion.extra}"
    info, their_licence = folder / f"{name}-{version}.dist-info", f"LICENSE-{companion.holds_code_of}"
    (folder / name).mkdir(parents=True)
    (info / "licenses").mkdir(parents=True)
    shutil.copy(library, folder / name)
    shutil.copy(tags, info)
    shutil.copy(ROOT / "LICENSE", info / "licenses")
    files = metadata.files(companion.holds_code_of) or ()
    theirs = next(file for file in files if file.name.lower() == "license.txt")
    (info / "licenses" / their_licence).write_bytes(theirs.read_binary())
    fields = [
        "Metadata-Version: 2.4",
        f"Name: gpumodel-{companion.extra}",
        f"Version: {version}",
        f"Summary: The library of gpumodel's extra [{companion.extra}]",
        f"License-Expression: MIT AND {companion.licence}",
        *(f"License-File: {file}" for file in ("LICENSE", their_licence)),
        *(REQUIRES + need for need in needs),
    ]
    (info / "METADATA").write_text("".join(f"{field}\n" for field in fields))


def _run(tool: str, *arguments: str | Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for auditwheel to find patchelf
    done = subprocess.run(
        [sys.executable, "-m", tool, *arguments],
        env=os.environ | {"GPUMODEL_BUILD": "", "PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\n{tool} failed, for the reason above.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
