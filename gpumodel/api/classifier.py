"""`train` and `Model` as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpumodel.api.callbacks import Callback
from gpumodel.api.model import Model
from gpumodel.api.training import train
from gpumodel.errors import install_advice
from gpumodel.inference import DeviceName, InputError, PrecisionName, StrPath

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(f"ConvNetClassifier needs scikit-learn. {install_advice('scikit-learn>=1.6')}") from error


class ConvNetClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fits a net with `gpumodel.train`, whose arguments these are. The result is `model_`.

    X is `(cases, values)`, or images in any form that `train` takes. Since most transformers hand on flat rows,
    `image_shape` turns each row back into an image, such as `(28, 28)` or `(32, 32, 3)`.
    """

    def __init__(
        self,
        layers: StrPath | None = None,
        params: StrPath | None = None,
        *,
        model: StrPath | Model | None = None,
        image_shape: Sequence[int] | None = None,
        channels_first: bool | None = None,
        layout: str | None = None,
        epochs: int | None = None,
        minibatch: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        callbacks: Sequence[Callback] = (),
        verbose: bool = False,
        device: DeviceName = "auto",
        precision: PrecisionName = "auto",
        threads: int = 0,
        gpu: int | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        self.layers = layers
        self.params = params
        self.model = model
        self.image_shape = image_shape
        self.channels_first = channels_first
        self.layout = layout
        self.epochs = epochs
        self.minibatch = minibatch
        self.random_state = random_state
        self.callbacks = callbacks
        self.verbose = verbose
        self.device = device
        self.precision = precision
        self.threads = threads
        self.gpu = gpu
        self.options = options

    def fit(self, X: ArrayLike, y: ArrayLike) -> "ConvNetClassifier":
        x, labels = validate_data(self, X, y, allow_nd=True)
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        settings = self.get_params(deep=False)
        state, self._image_shape = settings.pop("random_state"), settings.pop("image_shape")
        seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31))
        names = [str(name) for name in classes]
        self.model_ = train(
            self._shaped(x), numbers, task="classes", class_names=names, seed=seed, progress=False, **settings
        )
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Gives (cases, classes), in the order of `classes_`."""
        check_is_fitted(self, "model_")
        x = validate_data(self, X, allow_nd=True, reset=False)
        # A net may have outputs to spare, and scikit-learn wants sums of 1 to double precision.
        values = self.model_.predict(self._shaped(x)).values[:, : len(self.classes_)].astype(np.float64)
        values = values.clip(np.finfo(np.float64).tiny)
        return np.asarray(values / values.sum(axis=1, keepdims=True))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        numbers = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[numbers])

    def _shaped(self, x: NDArray[Any]) -> NDArray[Any]:
        if self._image_shape is None:
            return x
        if x[0].size != prod(self._image_shape) or (x.ndim > 2 and x.shape[1:] != tuple(self._image_shape)):
            raise InputError(f"X has cases of shape {x.shape[1:]}, but image_shape is {self._image_shape}. Match them.")
        return x.reshape(-1, *self._image_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
