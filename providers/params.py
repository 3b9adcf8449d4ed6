"""The settings that a model hands to its providers in `dp_params`."""

import math
from typing import Any

from providers.errors import DataProviderException
from providers.sides import Sides, parse_sides

Params = dict[str, Any]

_DEFAULTS: dict[str, int | float] = {
    "multiview_test": 0,
    "crop_border": 4,
    "inner_size": 0,
    "scalar_mean": -1.0,
    "color_noise": 0.0,
    "minibatch_size": 128,
    "seed": 0,
}


def complete_params(params: Params | None) -> Params:
    """Fills in and converts the standard keys in place, since a model and its providers share one dict."""
    params = {} if params is None else params
    params.setdefault("convnet", None)
    for key, default in _DEFAULTS.items():
        if key == "inner_size" and isinstance(params.get(key), str | tuple | list):
            params[key] = _sides_param(params, key)
        elif isinstance(default, float):
            params[key] = real_param(params, key, default)
        else:
            params[key] = int_param(params, key, default)
    uses_v2_options = params["inner_size"] != 0 or params["scalar_mean"] != _DEFAULTS["scalar_mean"]
    params["dialect"] = int_param(params, "dialect", 2 if uses_v2_options else 1)
    return params


def _sides_param(params: Params, key: str) -> Sides:
    try:
        return parse_sides(params[key], least=0)
    except ValueError as error:
        raise DataProviderException(f"The provider's setting {key}={error}.") from None


def int_param(params: Params, key: str, default: int) -> int:
    value = params.get(key)
    try:
        return default if value is None else int(value)
    except (TypeError, ValueError):
        raise DataProviderException(f"The provider's setting {key}={value!r} must be a whole number.") from None


def real_param(params: Params, key: str, default: float) -> float:
    value = params.get(key)
    try:
        number = default if value is None else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise DataProviderException(f"The provider's setting {key}={value!r} must be a finite number.")
    return number
