"""Small stand-ins for NVIDIA's driver, for cuDNN, for wheels and for programs."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]

DRIVER = """
#include <string.h>
extern "C" {
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuInit(unsigned) { return CAPABILITY ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetName(char *name, int, int) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int) {
    *value = which == 75 ? CAPABILITY / 10 : which == 76 ? CAPABILITY % 10 : -1;
    return 0;
}
}
"""


def _library(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    words = "g++", "-shared", "-fPIC", "-x", "c++", "-", f"-Wl,-soname,{path.name}", "-o", path
    subprocess.run(words, input=source, text=True, check=True)
    return path


def driver(folder, version=13000, capability=90, name="libcuda.so.1"):
    """A capability of 0 is no card, and a version of 0 is as good as no driver."""
    source = DRIVER.replace("VERSION", str(version)).replace("CAPABILITY", str(capability))
    return _library(folder / name, source)


def cudnn(folder, cuda):
    source = f'extern "C" unsigned long cudnnGetCudartVersion() {{ return {cuda}; }}'
    _library(folder / "libcudnn_graph.so.9", "")
    return _library(folder / "libcudnn.so.9", source)


def wheel(site, name, *files, version="1.0"):
    """Records it as installed in `site`. Files that are not there yet are made, empty."""
    record = site / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (record / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    for file in files:
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).touch()


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path
