"""How the `tf.train.Example` in a record becomes a case."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from providers.decoding import UnreadableImage, decode_image, inspect_image
from providers.errors import DataProviderException
from providers.jpeg import MAX_IMAGE_PIXELS
from providers.levels import levels_for
from providers.params import Params, int_param
from providers.recipe import Recipe, store_image
from providers.sides import picture_size_text
from providers.tensorflow_import import tf

Tensor = Any

USUAL_KEYS = {"image": ("image", "image/encoded", "image_raw"), "label": ("label", "image/class/label")}
TYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}

_NAME = "the image"


class ExampleParser:
    """Learns the features' types and sizes from the first few records; `where` names their file in messages."""

    def __init__(self, records: Sequence[bytes], params: Params, where: str) -> None:
        from google.protobuf.message import DecodeError

        try:
            examples = [tf.train.Example.FromString(record).features.feature for record in records]
        except DecodeError as error:
            raise DataProviderException(
                f"{where}: its records are no tf.train.Example. Read them with a TFDatasetProvider of your own."
            ) from error
        self._features, self._where = examples[0], where
        self._image = self._key("image", params)
        self._label = None if params.get("label") == "none" else self._key("label", params)
        self._label_offset = int_param(params, "label_offset", 0)
        self._specs = {key: self._spec(key) for key in (self._image, self._label) if key}
        if self._label and self._specs[self._label].dtype == tf.string:
            raise DataProviderException(f"{where}: the label {self._label!r} is text. Store class numbers.")

        self._given_shape = _parse_shape(params["shape"]) if "shape" in params else None
        self.recipe = self._learn_recipe(examples)  # None unless the records hold image files
        self._shape = self._learn_shape()

    def __call__(self, record: Tensor) -> tuple[Tensor, ...]:
        features = tf.io.parse_single_example(record, self._specs)
        image = self._decode(features[self._image])
        return (image, features[self._label] + self._label_offset) if self._label else (image,)

    def classes(self, records: Tensor) -> list[int]:
        """The class numbers of a batch of records. There are none if their labels are of another kind."""
        spec = self._specs.get(self._label or "")
        if spec is None or (spec.dtype, spec.shape) != (tf.int64, [1]):
            return []
        return list(tf.io.parse_example(records, {self._label: spec})[self._label].numpy().ravel().tolist())

    def _decode(self, stored: Tensor) -> Tensor:
        if stored.dtype != tf.string:
            return tf.reshape(stored, self._shape)
        if not self.recipe:
            return tf.reshape(tf.io.decode_raw(stored[0], tf.uint8), self._shape)
        if tf.executing_eagerly():  # to learn what is wrong with a record
            return self._load(stored[0].numpy())
        pixels = tf.numpy_function(self._load_or_nothing, [stored[0]], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, self._shape)

    def _load_or_nothing(self, content: bytes) -> NDArray[Any]:
        """An empty result fails the check of its shape. An exception would make TensorFlow print its traceback."""
        try:
            return self._load(content)
        except UnreadableImage:
            return np.zeros(0, np.uint8)

    def _load(self, content: bytes) -> NDArray[Any]:
        """Decodes as `predict` does, so that a file gives the same pixels in both."""
        assert self.recipe
        if self._given_shape:
            return np.asarray(store_image(content, self.recipe, _NAME))
        image = decode_image(content, self.recipe.channels, MAX_IMAGE_PIXELS, _NAME, self.recipe.levels)
        pixels = np.atleast_3d(np.asarray(image))
        if list(pixels.shape) != self._shape:
            raise UnreadableImage(
                f"{_NAME} is {picture_size_text(*pixels.shape[:2])}, "
                f"but the first is {picture_size_text(*self._shape[:2])}. "
                "Images of several sizes need --dp-param shape=HEIGHTxWIDTHxCHANNELS."
            )
        return pixels

    def _key(self, role: str, params: Params) -> str:
        for key in [params[role]] if role in params else USUAL_KEYS[role]:
            if key in self._features and self._features[key].WhichOneof("kind"):
                return str(key)
        raise DataProviderException(
            f"{self._where}: has no feature for the {role}; it has {', '.join(sorted(self._features)) or 'none'}. "
            f"Name one with --dp-param {role}=KEY" + (", or give label=none." if role == "label" else ".")
        )

    def _values(self, key: str) -> Any:
        return getattr(self._features[key], self._features[key].WhichOneof("kind")).value

    def _spec(self, key: str) -> Any:
        return tf.io.FixedLenFeature([len(self._values(key))], TYPES[self._features[key].WhichOneof("kind")])

    def _learn_recipe(self, examples: list[Any]) -> Recipe | None:
        first = self._values(self._image)[0] if self._specs[self._image].dtype == tf.string else b""
        if not inspect_image(first):
            return None
        contents = [content for example in examples for content in example[self._image].bytes_list.value]
        found = [seen for content in contents if (seen := inspect_image(content))]
        spans = [seen.span for seen in found if seen.span]
        if self._given_shape:
            height, width, channels = self._given_shape
        else:
            width, height = decode_image(first, 1, MAX_IMAGE_PIXELS, f"{self._where}, record 0").size
            channels = 3 if any(seen.is_colour for seen in found) else 1
        if channels not in (1, 3):
            raise DataProviderException(f"--dp-param shape: image files give 1 or 3 channels, not {channels}.")
        return Recipe(height, width, channels, levels=levels_for(spans) if spans else None)

    def _learn_shape(self) -> list[int]:
        if self.recipe:
            return [self.recipe.height, self.recipe.width, self.recipe.channels]
        values = self._values(self._image)
        if self._specs[self._image].dtype == tf.string:
            return self._shape_of(len(values[0]))
        return self._shape_of(len(values)) if self._given_shape else [len(values)]

    def _shape_of(self, size: int) -> list[int]:
        if not self._given_shape or math.prod(self._given_shape) != size:
            raise DataProviderException(
                f"{self._where}: the feature {self._image!r} is no image file, and holds {size} values. "
                "Give --dp-param shape=HEIGHTxWIDTHxCHANNELS, with that product."
            )
        return self._given_shape


def _parse_shape(text: str) -> list[int]:
    if not (match := re.fullmatch(r"\s*[x,]\s*".join([r"([1-9][0-9]{0,3})"] * 3), str(text).strip().lower())):
        raise DataProviderException(f"--dp-param shape={text}: write HEIGHTxWIDTHxCHANNELS, such as 32x32x3.")
    return [int(side) for side in match.groups()]
