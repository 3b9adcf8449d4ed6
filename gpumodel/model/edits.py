"""Finds what a layer file says otherwise than a checkpoint's net. Comments, spacing and order do not count."""

from collections.abc import Iterator

from gpumodel.net import Net
from gpumodel.net.errors import quoted
from gpumodel.net.imported import NOT_IMPORTED
from gpumodel.net.layers.convolution import Convolution, Local
from gpumodel.net.layers.custom import PROGRAM_KEY
from gpumodel.net.layers.trainable import Trainable

# cuda-convnet's checkpoints hold what it worked out for these, or nothing. Their effect is compared instead.
NOT_AS_WRITTEN = {"gpu", "end", "modulesX", "outputsX", "startY", "filterChannels", "filterConns", "weightSource"}
SHARING = "the owner of the weights"


def definition_edits(saved: Net, written: Net, imported: bool, converted: bool, unshared: bool) -> Iterator[str]:
    """Describes each difference. `converted` and `unshared` excuse what --conv-to-local and --unshare-weights do."""
    before, now = (_definition(net, with_effects=imported) for net in (saved, written))
    yield from (f"it adds the layer {quoted(name)}" for name in now if name not in before)
    yield from (f"it lacks the layer {quoted(name)}" for name in before if name not in now)
    for name in filter(before.__contains__, now):
        excused = (NOT_AS_WRITTEN | NOT_IMPORTED if imported else set()) | (
            {"weightSource", SHARING} if unshared else set()
        )
        if converted and (before[name]["type"], now[name]["type"]) == (Local.type, Convolution.type):
            excused |= {"type"} | (_key_names(Convolution) - _key_names(Local))
        for key in now[name] | before[name]:
            old, new = (texts[name].get(key, "unset") for texts in (before, now))
            if _values(old) != _values(new) and key not in excused:
                if key == PROGRAM_KEY:
                    yield f"{now[name]['type']} now computes something else for {quoted(name)}"
                else:
                    yield f"{key} of {quoted(name)} is {new}, and was {old}"
    if saved.dialect != written.dialect and not imported:
        yield f"its gpu= keys make it version {written.dialect}'s, and it was version {saved.dialect}'s"


def _definition(net: Net, with_effects: bool) -> dict[str, dict[str, str]]:
    texts = dict(net.describe()["definition"])
    for name in texts if with_effects else ():
        layer = net.layers[name]
        texts[name] |= {"the size": str(layer.outputs), "the count of GPUs": str(layer.replicas)}
        if isinstance(layer, Trainable):
            texts[name][SHARING] = ",".join(f"{owner.name}[{index}]" for owner, index in layer.owners)
    return texts


def _values(text: str) -> list[float] | str:
    """Reads the text as numbers if it can, so that 1.0 equals 1."""
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        return text


def _key_names(layer_type: type[Convolution | Local]) -> set[str]:
    return {key.name for key in layer_type.keys.values()}
