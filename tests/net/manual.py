"""Writes the generated parts of docs/reference/layers.md."""

import inspect
import re
from pathlib import Path

from gpumodel.net.keys import REQUIRED, value_text
from gpumodel.net.layer import INPUTS, LAYER_TYPES, TYPE, HiddenLayer
from gpumodel.net.layers.convolution import FilterLayer
from gpumodel.net.layers.costs import Cost
from gpumodel.net.layers.trainable import Trainable, WeightLayer
from gpumodel.net.neurons import NEURONS, neuron_syntax
from gpumodel.net.schedules import SCHEDULES, schedule_syntax
from gpumodel.net.spelling import OTHER_TYPES

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "layers.md"
GENERATED = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
FAMILIES = (HiddenLayer, Trainable, WeightLayer, FilterLayer, Cost)  # the page lists their keys once


def table(heads, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (heads, ["---"] * len(heads), *rows))


def key_row(key):
    default = "required" if key.default is REQUIRED else "" if key.default is None else f"`{value_text(key.default)}`"
    name = " or ".join(f"`{spelling}`" for spelling in key.spellings) + " (list)" * key.per_input
    return name, key.file, default, key.form.wanted, key.doc + " (version 1 only)" * key.v1_only


def key_table(keys):
    rows = [key_row(key) for key in keys if not key.hidden]
    return table(("Key", "File", "Default", "Value", "Meaning"), rows) if rows else ""


def own_keys(layer):
    families = [family for family in FAMILIES if not issubclass(family, layer)]
    listed = [key for family in families for key in family.keys.values()]
    return [key for key in layer.keys.values() if not any(key is other for other in listed)]


def type_entries(files):
    """The entries of all types that these files of gpumodel/net/layers define."""
    layers = [layer for file in files for layer in LAYER_TYPES.values() if layer.__module__.endswith(f".{file}")]
    parts = [(f"### `{layer.type}`\n", inspect.getdoc(layer) + "\n", key_table(own_keys(layer))) for layer in layers]
    return "\n".join(text for part in parts for text in part if text)


def generate(request):
    what, *names = request.split()
    if what == "types":
        return type_entries(names)
    if what == "keys":
        (family,) = (family for family in FAMILIES if family.__name__ == names[0])
        return key_table([TYPE, INPUTS, *family.keys.values()] if family is HiddenLayer else own_keys(family))
    tables = {
        "neurons": (("Neuron", "Value"), [(f"`{neuron_syntax(n)}`", k.formula) for n, k in NEURONS.items()]),
        "schedules": (("Schedule", "Rate"), [(f"`{schedule_syntax(n)}`", k.formula) for n, k in SCHEDULES.items()]),
        "forks": (
            ("Type", "Instead"),
            [(f"`{name}`", cure.replace("<", "&lt;")) for name, cure in OTHER_TYPES.items()],
        ),
    }
    return table(*tables[what])


def regenerated(page):
    return GENERATED.sub(lambda match: f"{match[1]}\n{generate(match[2])}\n{match[3]}", page)
