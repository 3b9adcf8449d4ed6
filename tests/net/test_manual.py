import re

from gpumodel.net import DataSpec, Shape
from gpumodel.net.layer import LAYER_TYPES
from tests.helpers.net_files import net_from
from tests.net.manual import PAGE


def test_every_type_has_an_entry():
    assert sorted(re.findall(r"^### `(.*)`$", PAGE.read_text(), re.MULTILINE)) == sorted(LAYER_TYPES)


def test_the_example_is_a_net():
    definition, parameters = re.findall(r"```ini\n(.*?)```", PAGE.read_text(), re.DOTALL)
    net = net_from(definition.encode(), parameters.encode(), DataSpec({0: 784, 1: 1}, {0: Shape(1, 28, 28)}, 10))
    assert (net.layers["pool"].shape, net.notes) == (Shape(16, 14, 14), [])
