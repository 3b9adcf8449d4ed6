"""Reads who imports whom from the source, and prints what breaks the rules: python -m tests.install.imports

Imports for types and imports inside functions count like any other.
"""

import ast
from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The picture of docs/architecture.md. A room imports only those of later rows, and of its own row without a cycle.
ROOMS = [
    "convnet shownet gpumodel.__main__",
    "gpumodel.commands",
    "gpumodel",  # the public names, each loaded on first use
    "gpumodel.api",
    "gpumodel.experiments",
    "gpumodel.model",
    "gpumodel.driver",
    "gpumodel.observers",
    "gpumodel.ranks gpumodel.show gpumodel.interop",
    "gpumodel.inference",
    "gpumodel.runs gpumodel.checkpoint",
    "gpumodel.engine",
    "gpumodel.plan gpumodel.custom",
    "gpumodel.net",
    "gpumodel.options gpumodel.example",
    "gpumodel.errors gpumodel.launch gpumodel.nvidia gpumodel.spreadsheet gpumodel.text gpumodel.version",
    "providers",
]
ROW = {room: row for row, rooms in enumerate(ROOMS) for room in rooms.split()}


@cache
def modules(*patterns):
    """The syntax tree of each matching file, by its module's name."""
    files = sorted(file.relative_to(ROOT) for pattern in patterns for file in ROOT.glob(pattern))
    names = (".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files)
    return {name: ast.parse((ROOT / file).read_text("utf-8")) for name, file in zip(names, files, strict=True)}


def source():
    return modules("convnet.py", "shownet.py", "gpumodel/**/*.py", "providers/**/*.py")


def imports_among(trees):
    """For each module, the others that it names in an import."""

    def named(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, "imports are absolute"
                for alias in node.names:
                    yield whole if (whole := f"{node.module}.{alias.name}") in trees else node.module

    return {name: set(named(tree)) & set(trees) - {name} for name, tree in trees.items()}


def room_of(module):
    return "providers" if module.startswith("providers") else ".".join(module.split(".")[:2])


def cycles(graph):
    """Cycles as lists of names, each importing the next, until no more are left without the edges of those found."""
    graph, found = {name: set(targets) for name, targets in graph.items()}, []
    while True:
        try:
            TopologicalSorter({name: sorted(targets) for name, targets in graph.items()}).prepare()
            return found
        except CycleError as error:
            cycle = error.args[1][::-1]
            found.append(" -> ".join(cycle))
            graph[cycle[-2]].remove(cycle[-1])


def file_cycles():
    return cycles(imports_among(source()))


def room_cycles():
    graph = defaultdict(set)
    for module, imported in imports_among(source()).items():
        graph[room_of(module)] |= set(map(room_of, imported)) - {room_of(module)}
    return cycles(graph)


def rooms_without_a_row():
    return sorted(set(map(room_of, source())) ^ set(ROW))


def upward_imports():
    pairs = ((module, target) for module, imported in imports_among(source()).items() for target in sorted(imported))
    placed = ((module, target) for module, target in pairs if {room_of(module), room_of(target)} <= set(ROW))
    return [f"{module} imports {target}" for module, target in placed if ROW[room_of(target)] < ROW[room_of(module)]]


def classes_of_one_name():
    homes = defaultdict(list)
    for module, tree in source().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    return [f"{name} in {' and '.join(found)}" for name, found in homes.items() if len(found) > 1]


def imports_of_test_modules():
    """The fuzzer alone may, since its job is to run tests."""
    graph = imports_among(modules("tests/**/*.py"))
    pairs = ((module, target) for module in graph if module != "tests.reliability.fuzz" for target in graph[module])
    return [f"{module} imports {target}" for module, target in pairs if ".test_" in target or "conftest" in target]


RULES = file_cycles, room_cycles, rooms_without_a_row, upward_imports, classes_of_one_name, imports_of_test_modules

if __name__ == "__main__":
    for rule in RULES:
        print(f"{rule.__name__}:", *rule() or ["none"], sep="\n  ")
