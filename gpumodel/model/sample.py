"""The first training cases, for weights that are made from the data."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gpumodel.driver import IGPUModel
from gpumodel.driver.feeds import Feed
from gpumodel.inference.batches import Checked, as_floats
from gpumodel.net.layers.data import Data
from gpumodel.net.state import Array
from providers import DataProvider, conform

if TYPE_CHECKING:
    from gpumodel.model.convnet import ConvNet

CASES_AT_A_TIME = 128


def first_training_cases(model: "ConvNet", layer: Data, count: int) -> Iterator[Array]:
    """In their test form, and from a provider of their own, so that the run's keep their places."""
    feed = Feed(model, model.train_batch_range, test=True)
    provider = _one_view_provider(model, feed)
    for number in model.train_batch_range:
        feed.take_turn()
        matrices = conform(_next_matrices(model, provider), {layer.matrix: layer.width}, model.name_batch(number, True))
        batch = Checked([matrices[layer.matrix]]).select(slice(count))
        for first in range(0, batch.cases, CASES_AT_A_TIME):
            [matrix] = batch.select(slice(first, first + CASES_AT_A_TIME))
            yield as_floats(matrix)[layer.start : layer.start + layer.outputs]
        count -= batch.cases
        if not count:
            return


def _one_view_provider(model: "ConvNet", feed: Feed) -> DataProvider:
    usual = model.dp_params
    model.dp_params = {key: value for key, value in usual.items() if key != "test_views"} | {"multiview_test": 0}
    try:
        return model.make_sample_provider(feed)
    finally:
        model.dp_params = usual


def _next_matrices(model: "ConvNet", provider: DataProvider) -> Any:
    if type(model).parse_batch_data is IGPUModel.parse_batch_data:
        return provider.get_next_device_batch()[2]
    return model.parse_batch_data(provider.get_next_batch(), train=False)[2]
