"""A stage: builds both libraries into $GPUMODEL_LIBRARIES, with machine code for this machine's cards alone."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from gpumodel import nvidia
from providers.cores import usable_cores


def main():
    libraries = Path(os.environ["GPUMODEL_LIBRARIES"])
    (libraries / "libgpumodel_cuda.so").unlink(missing_ok=True)  # or a failed build would leave an older one to check
    if problem := nvidia.gpu_problem():
        sys.exit(f"Error: {problem}")
    capabilities = sorted({card.capability for card in nvidia.cards() if card.capability >= nvidia.OLDEST_CAPABILITY})
    architectures = " ".join(map(str, capabilities))
    settings = [f"PYTHON={shlex.quote(sys.executable)}", f"ARCHITECTURES={architectures}", "NVCCFLAGS=-lineinfo"]
    out = os.path.relpath(libraries, "csrc")
    settings += [f"OUT={out}", f"BUILD={out}/../objects"]
    # Nothing can be downloaded, so here alone the PATH's compiler stands in for the wheel's.
    if not os.environ.get("NVCC") and not any(metadata.distributions(name="nvidia-cuda-nvcc")):
        if not (compiler := shutil.which("nvcc")):
            sys.exit("Error: there is no nvcc, in a wheel or on the PATH; run `make cuda`")
        settings.append(f"NVCC={shlex.quote(compiler)}")
    if subprocess.run(["make", "-s", "-C", "csrc", f"-j{usable_cores()}", *settings, "cuda", "cpu"]).returncode:
        sys.exit(1)
    [release] = re.findall(r"release [\d.]+, V([\d.]+)", (libraries.parent / "objects/cuda-settings").read_text())
    print(f"Built for compute capability {architectures} with nvcc {release}")


if __name__ == "__main__":
    main()
