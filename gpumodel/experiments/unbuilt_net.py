"""A net from its layer files, with its sizes taken from data or stated, and no device."""

from collections.abc import Sequence
from typing import Any, cast

from gpumodel.errors import UserError
from gpumodel.experiments.quiet import QuietNet
from gpumodel.net import Shape
from gpumodel.options import OptionsParser
from providers import DataProvider

RANGES = ("train_batch_range", "test_batch_range")


class StatedData:
    """Stands for a provider. A matrix whose shape is not stated has one value, as class numbers do."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._shapes = dict(enumerate(shapes))

    def get_data_dims(self, idx: int) -> int:
        return self._shapes.get(idx, Shape(1)).size

    def get_data_shape(self, idx: int) -> tuple[int, int, int] | None:
        shape = self._shapes.get(idx)
        return (shape.channels, shape.height, shape.width) if shape and shape.pixels > 1 else None

    def describe_preprocessing(self) -> dict[str, Any]:
        return {}


class UnbuiltNet(QuietNet):
    @classmethod
    def get_options_parser(cls) -> OptionsParser:
        op = super().get_options_parser()
        for name in ("data_path", *RANGES):
            op.options[name].optional = True
        return op

    def __init__(self, op: OptionsParser, shapes: Sequence[Shape]) -> None:
        self._shapes = shapes
        folder = "" if shapes else op.get_value("data_path") or ""
        if not (shapes or folder or op.get_value("dp_type")):
            raise UserError("The sizes depend on the input. Give --data-path DIR, or --input-shape such as 3x32x32.")
        for name in RANGES:
            op.options[name].value = op.get_value(name) or (folder and DataProvider.get_batch_nums(folder)[:1]) or [1]
        op.options["data_path"].value = folder
        op.set_value("test_only", "1")  # so that only one provider is made
        super().__init__(op, None)

    def init_data_providers(self) -> None:
        if self._shapes:
            self.test_data_provider = cast(DataProvider, StatedData(self._shapes))
        else:
            super().init_data_providers()

    def init_model_lib(self) -> None:
        """No device is opened."""
