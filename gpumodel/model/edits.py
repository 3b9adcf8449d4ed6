"""Finds what a layer file says otherwise than a checkpoint's net. Comments, spacing and order do not count."""

from collections.abc import Iterator

from gpumodel.net import Net
from gpumodel.net.errors import quoted
from gpumodel.net.imported import NOT_IMPORTED
from gpumodel.net.layers.convolution import Convolution, Local

# cuda-convnet's checkpoints do not keep these as the file gave them.
LOST_IN_IMPORT = {*NOT_IMPORTED, "filterConns"}


def definition_edits(saved: Net, written: Net, imported: bool, converted: bool, unshared: bool) -> Iterator[str]:
    """`converted` and `unshared` excuse what --conv-to-local and --unshare-weights do to a net."""
    before, now = (dict(net.describe()["definition"]) for net in (saved, written))
    yield from (f"it adds the layer {quoted(name)}" for name in now if name not in before)
    yield from (f"it lacks the layer {quoted(name)}" for name in before if name not in now)
    for name in filter(before.__contains__, now):
        excused = (LOST_IN_IMPORT if imported else set()) | ({"weightSource"} if unshared else set())
        if converted and (before[name]["type"], now[name]["type"]) == (Local.type, Convolution.type):
            excused |= {"type"} | (_key_names(Convolution) - _key_names(Local))
        for key in now[name] | before[name]:
            old, new = (texts[name].get(key, "unset") for texts in (before, now))
            if old != new and key not in excused:
                yield f"{key} of {quoted(name)} is {new}, and was {old}"
    if saved.dialect != written.dialect and not imported:
        yield f"its gpu= keys make it version {written.dialect}'s, and it was version {saved.dialect}'s"


def _key_names(layer_type: type[Convolution | Local]) -> set[str]:
    return {key.name for key in layer_type.keys.values()}
