"""Plot a checkpoint's costs, filters or predictions."""

from collections.abc import Sequence

from gpumodel.model.shownet import ShowConvNet


def main(argv: Sequence[str]) -> int:
    ShowConvNet(*ShowConvNet.parse_options(ShowConvNet.get_options_parser(), argv)).run()
    return 0
