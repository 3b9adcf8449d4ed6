"""The product itself, in a process of its own that takes the emulator for its machine's card."""

import subprocess
import sys

from tests.cuda.building import ROOT


def test_a_new_process_finds_the_driver_and_the_cards(emulated_machine):
    emulated_machine.set(cards="Turing 75 40 Hopper 90 114")
    code = "from gpumodel.engine.device import *; print(count_gpus(), open_device('auto', DeviceSettings())[0].name)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "2 Hopper\n", done.stderr
