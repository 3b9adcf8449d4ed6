"""`model.layers`. The weights live on the device; the host has a copy only while something reads them."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any

from gpumodel.net import Net, State
from gpumodel.net.layers.trainable import Trainable
from gpumodel.net.state import extra_keys, memory_keys


class Layers(dict[str, Any]):
    """The layers' dicts by name, and also by position, as version 1 of cuda-convnet had it."""

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


class HostCopy:
    """Takes the arrays out of `layers`, whose entries then come here for them. `read` asks the device."""

    def __init__(self, net: Net, layers: dict[str, Any], read: Callable[[State], None]) -> None:
        self._names = list(net.trainable)
        self._read = read
        arrays: State = {}
        for name, layer in net.trainable.items():
            entries, keys = dict(layers[name]), _device_keys(layer)
            arrays[name] = {key: entries.pop(key) for key in keys if key in entries}
            _freeze(arrays[name].values())
            layers[name] = LazyLayer(name, entries, keys, self)
        self._arrays: State | None = arrays

    def of(self, layer: str) -> dict[str, Any]:
        if self._arrays is None:
            arrays: State = {name: {} for name in self._names}
            self._read(arrays)
            self._arrays = arrays
        return self._arrays[layer]

    def release(self) -> None:
        self._arrays = None


def _freeze(values: Iterable[Any]) -> None:
    """Makes the arrays read-only. The device has its copy by now, so an edit would be lost in silence."""
    for value in values:
        for array in value if isinstance(value, list) else [value]:
            if array is not None:
                array.flags.writeable = False


def _device_keys(layer: Trainable) -> list[str]:
    learnt = ("weights", "biases") if layer.use_bias else ("weights",)
    extras = (key + suffix for key, suffix in extra_keys(layer))
    return [
        *(key + suffix for key in learnt for suffix in ("", "Inc")),
        *layer.statistics,
        *extras,
        *memory_keys(layer),
    ]


class LazyLayer(MutableMapping[str, Any]):
    """Stands for the dict of a layer with weights."""

    def __init__(self, name: str, entries: dict[str, Any], device_keys: list[str], host: HostCopy) -> None:
        self._name = name
        self._entries = entries
        self._device_keys = device_keys
        self._host = host

    def __getitem__(self, key: str) -> Any:
        return self._host.of(self._name)[key] if key in self._device_keys else self._entries[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._device_keys:
            raise TypeError(f"{key!r} of layer {self._name!r} is on the device by now; set it in init_model_state")
        self._entries[key] = value

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._entries, *self._host.of(self._name)])

    def __len__(self) -> int:
        return len(self._entries) + len(self._host.of(self._name))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain dict."""
        return dict, (dict(self),)
