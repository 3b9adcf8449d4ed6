#!/usr/bin/env python3
"""Plots a checkpoint's costs, filters or predictions. `python shownet.py --help` lists the options."""

import sys

from gpumodel.launch import prepare_script

if __name__ == "__main__":
    prepare_script(__file__)

from gpumodel.commands import main
from gpumodel.model.shownet import ShowConvNet
from gpumodel.show import ShowNetError

__all__ = ["ShowConvNet", "ShowNetError"]

if __name__ == "__main__":
    sys.exit(main(["show", *sys.argv[1:]]))
