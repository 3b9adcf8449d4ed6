"""Train, resume or test a net."""

from collections.abc import Sequence

from gpumodel.errors import UserError, report_error
from gpumodel.model import ConvNet


def main(argv: Sequence[str]) -> int:
    try:
        op, load_dic = ConvNet.parse_options(ConvNet.get_options_parser(), argv)
        ConvNet(op, load_dic).run()
    except UserError as error:
        return report_error(error)
    return 0
