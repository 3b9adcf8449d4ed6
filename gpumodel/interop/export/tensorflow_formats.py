"""SavedModel, and LiteRT by way of TensorFlow's converter."""

import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpumodel.interop.export.model import DESCRIPTION_FILE, Exportable, Runner
from gpumodel.interop.export.ops import Grid, Operand, Pair, Sliding, Tensor, WeightGrid
from gpumodel.interop.export.rounding import LARGEST_WEIGHT
from gpumodel.net.builder import Axis
from providers.cores import usable_cores
from providers.tensorflow_import import tf

FUNCTIONS = {
    "Abs": tf.abs,
    "Exp": tf.exp,
    "Log": tf.math.log,
    "Relu": tf.nn.relu,
    "Sigmoid": tf.sigmoid,
    "Sqrt": tf.sqrt,
    "Tanh": tf.tanh,
    "Add": tf.add,
    "Sub": tf.subtract,
    "Mul": tf.multiply,
    "Div": tf.divide,
    "Pow": tf.pow,
    "Min": tf.minimum,
    "Max": tf.maximum,
    "Greater": tf.greater,
    "MatMul": tf.matmul,
    "Where": tf.where,
}


def _tensor(operand: Operand) -> Tensor:
    if tf.is_tensor(operand):
        return operand
    array = np.asarray(operand, np.float32)
    # LiteRT's converter folds a constant into the product before it only if that constant is a vector.
    return tf.constant(array.ravel() if array.shape[:-1] == (1, 1) and array.size > 1 else array)


class TensorFlowOps:
    layout: tuple[Axis, Axis, Axis] = ("height", "width", "channels")

    def apply(self, name: str, *operands: Operand) -> Tensor:
        if name == "Mul" and not tf.is_tensor(operands[1]) and not np.any(operands[1]):
            # LiteRT's converter would make a product with zeros a constant, and lose the count of cases.
            return self.apply("Min", self.apply("Max", *operands), operands[1])
        return FUNCTIONS[name](*map(_tensor, operands))

    def constant(self, values: NDArray[Any], grid: WeightGrid | None = None) -> Tensor:
        if not grid:
            return tf.constant(values, tf.float32)
        weights = tf.constant(np.array(values, np.float32, ndmin=4))  # a matrix becomes filters: see `dense`
        reach = LARGEST_WEIGHT * grid.scales
        return tf.quantization.fake_quant_with_min_max_vars_per_channel(weights, -reach, reach, narrow_range=True)

    def rounded(self, x: Tensor, grid: Grid) -> Tensor:
        """LiteRT's converter takes the grids from these marks."""
        return tf.quantization.fake_quant_with_min_max_vars(x, -grid.zero * grid.scale, (255 - grid.zero) * grid.scale)

    def to_float(self, x: Tensor) -> Tensor:
        return tf.cast(x, tf.float32)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return tf.reshape(x, shape)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return tf.transpose(x, order)

    def concat(self, inputs: Sequence[Tensor], axis: int) -> Tensor:
        return tf.concat(inputs, axis)

    def cut(self, x: Tensor, axis: int, places: range) -> Tensor:
        return x[(*[slice(None)] * axis, slice(places.start, places.stop, places.step))]

    def gather(self, x: Tensor, axis: int, places: NDArray[Any]) -> Tensor:
        return tf.gather(x, places.astype(np.int32), axis=axis)

    def pad(self, x: Tensor, margins: Sequence[Pair]) -> Tensor:
        return tf.pad(x, margins)

    def total(self, x: Tensor, axis: int) -> Tensor:
        return tf.reduce_sum(x, axis)

    def softmax(self, x: Tensor) -> Tensor:
        return tf.nn.softmax(x)

    def gelu(self, x: Tensor) -> Tensor:
        return tf.nn.gelu(x)

    def dense(self, x: Tensor, weights: Tensor, bias: NDArray[Any] | None, grid: WeightGrid | None = None) -> Tensor:
        if not grid:
            return _with_bias(tf.matmul(x, weights), bias)
        # The converter takes a scale for each output only from a convolution.
        products = _with_bias(tf.nn.conv2d(tf.reshape(x, [-1, 1, 1, x.shape[1]]), weights, 1, "VALID"), bias)
        return tf.reshape(products, [-1, weights.shape[-1]])

    def convolve(
        self,
        x: Tensor,
        filters: NDArray[Any],
        bias: NDArray[Any] | None,
        sliding: Sliding,
        groups: int,
        grid: WeightGrid | None = None,
    ) -> Tensor:
        kernel = self.constant(filters.transpose(1, 2, 0, 3), grid)
        x = _with_zeros(x, sliding)
        if len(filters) == 1 < groups and sliding.dilations == (1, 1) and len(set(sliding.strides)) == 1:
            kernel = tf.reshape(kernel, [*sliding.sizes, groups, -1])  # as groups, LiteRT would take each in turn
            products = tf.nn.depthwise_conv2d(x, kernel, [1, *sliding.strides, 1], "VALID")
        else:
            products = tf.nn.conv2d(x, kernel, sliding.strides, "VALID", dilations=sliding.dilations)
            if groups > 1 and bias is not None:
                # Without oneDNN, TensorFlow would fuse a BiasAdd into a kernel that refuses groups.
                return tf.add(products, _tensor(bias))
        return _with_bias(products, bias)

    def max_pool(self, x: Tensor, sliding: Sliding) -> Tensor:
        """LiteRT's pools take no margins. A window that overhangs holds the edge, so copies of that change nothing."""
        for axis, (before, after) in enumerate(sliding.margins, start=1):
            if before or after:
                first, last = (self.cut(x, axis, range(place, place + 1)) for place in (0, x.shape[axis] - 1))
                x = tf.concat([*[first] * before, x, *[last] * after], axis)
        return tf.nn.max_pool2d(x, sliding.sizes, sliding.strides, "VALID")

    def average_pool(self, x: Tensor, sliding: Sliding) -> Tensor:
        return tf.nn.avg_pool2d(_with_zeros(x, sliding), sliding.sizes, sliding.strides, "VALID")


class RoundedTensorFlowOps(TensorFlowOps):
    def average_pool(self, x: Tensor, sliding: Sliding) -> Tensor:
        """LiteRT's own pool would round its input to the narrow grid of the averages, and so clip it."""
        if tuple(x.shape[1:3]) == sliding.sizes and not np.any(sliding.margins):
            return tf.reduce_mean(x, [1, 2], keepdims=True)
        shares = np.full((1, *sliding.sizes, x.shape[3]), 1 / np.prod(sliding.sizes))
        return self.convolve(x, shares, None, sliding, x.shape[3])


def _with_zeros(x: Tensor, sliding: Sliding) -> Tensor:
    return tf.pad(x, [(0, 0), *sliding.margins, (0, 0)]) if np.any(sliding.margins) else x


def _with_bias(x: Tensor, bias: NDArray[Any] | None) -> Tensor:
    return x if bias is None else tf.nn.bias_add(x, _tensor(bias))


def write_savedmodel(model: Exportable, path: Path) -> None:
    names = [given.name for given in model.inputs.values()]
    specs = [tf.TensorSpec([None, *given.sides], given.dtype, given.name) for given in model.inputs.values()]

    def serve(*tensors: Tensor) -> dict[str, Tensor]:
        ops = RoundedTensorFlowOps() if model.rounding else TensorFlowOps()
        return model.compute(ops, dict(zip(names, tensors, strict=True)))

    module = tf.Module()
    module.__call__ = tf.function(serve, input_signature=specs, autograph=False)
    try:
        tf.saved_model.save(module, str(path), signatures=module.__call__.get_concrete_function())
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / DESCRIPTION_FILE).write_text(model.description())


def write_litert(model: Exportable, path: Path) -> None:
    """Writes the model, and its description in a zip at the file's end, where LiteRT's tools keep labels."""
    saved = path.with_name("savedmodel")
    write_savedmodel(model, saved)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    if model.rounding:
        from gpumodel.interop.export.litert_weights import with_small_weights  # TensorFlow must be loaded first

        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        path.write_bytes(with_small_weights(converter.convert()))
    else:
        path.write_bytes(converter.convert())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(DESCRIPTION_FILE), model.description())


def load_litert(path: Path) -> Runner:
    """Loads it in LiteRT's own package if that is installed, and else in the copy that TensorFlow is phasing out."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        Interpreter = tf.lite.Interpreter
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run = Interpreter(model_content=path.read_bytes(), num_threads=usable_cores()).get_signature_runner()
    return lambda inputs: dict(run(**inputs))
