"""Targets with a value for each pixel, such as masks. Augmentation would move the image and leave them behind."""

from collections.abc import Sequence

from gpumodel.net import Net, Shape
from gpumodel.net.errors import quoted
from gpumodel.net.layer import Layer
from gpumodel.net.layers.data import Data
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.options import OptionException
from providers.pictures import PictureProvider

IMAGES = 0  # the matrix that is augmented
SMALLEST_MAP = 8  # pixels on a side; fewer values are more likely a list of labels


def per_pixel_target(net: Net, names: Sequence[str] = (), stored_pixels: int = 1) -> str | None:
    """The first data layer beside the images that is laid out as they are. `names` are those of the data's labels.

    The net may show that by treating it as an image. Otherwise its size does, unless its values are named by words.
    """
    image = net.data.shapes.get(IMAGES) or Shape(1)
    areas = {image.pixels, stored_pixels} - {1}
    for layer in net.layers.values():
        if isinstance(layer, Data) and layer.matrix != IMAGES and layer.outputs > 1:
            has_the_size = any(layer.outputs % area == 0 for area in areas) or _is_coarse_map(layer, image)
            if _is_taken_as_image(net, layer) or (
                has_the_size and not (len(names) == layer.width and are_words(names))
            ):
                return layer.name
    return None


def _is_coarse_map(data: Data, image: Shape) -> bool:
    """Whether it has the size of the image at a half, a third or a lower resolution."""
    factors = range(2, min(image.height, image.width) // SMALLEST_MAP + 1)
    return any(data.outputs * factor**2 == image.pixels for factor in factors)


def are_words(names: Sequence[str]) -> bool:
    """Pixels are named by their numbers, as in p17."""
    return 2 * sum(not any(map(str.isdigit, name)) for name in names) > len(names)


def _is_taken_as_image(net: Net, data: Layer) -> bool:
    """Whether it, or what is computed from it alone, is an image or is held against one of its size."""
    own = {data.name}
    for layer in net.layers.values():
        if read := [source for source in layer.sources if source.name in own]:
            if len(read) == len(layer.sources):
                own.add(layer.name)
            alike = [x for x in layer.sources if x.outputs == read[0].outputs and not isinstance(layer, WeightLayer)]
            if any(map(_is_image, [*alike, layer] if layer.name in own else alike)):
                return True
    return False


def _is_image(layer: Layer) -> bool:
    """Whether it holds an image. A softmax or the like keeps its input's places, though not its shape."""
    while layer.shape.pixels == 1 and not isinstance(layer, WeightLayer):
        if not layer.sources or layer.sources[0].outputs != layer.outputs:
            return False
        layer = layer.sources[0]
    return layer.shape.pixels > 1


def require_still_images(net: Net, provider: object) -> None:
    """Refuses a provider that moves the images of a net with such targets."""
    if not (isinstance(provider, PictureProvider) and (moves := provider.image_moves())):
        return
    _, height, width = provider.stored_shape
    names = [str(name) for name in provider.batch_meta.get("label_names", [])]
    if name := per_pixel_target(net, names, height * width):
        cures = " and ".join(moves.values())
        if not _is_taken_as_image(net, net.layers[name]):
            cures += ". If its values only happen to be that many, name them by words (label_names, or class_names=)"
        raise OptionException(
            f"Layer {quoted(name)} has values for the pixels of the image, and they would stay where they are while "
            f"the image is moved by {' and '.join(moves)}. To keep it still, {cures}."
        )
