"""The package's shape: its imports point one way, and its public names explain themselves."""

import ast
import doctest
import importlib
import inspect
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from helpers import ROOT

import eda_diffusers

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "eda_diffusers").rglob("*.py")
    if path.name != "__main__.py"
}
LAYERS = [
    {"ops", "lookup", "options", "pretrained", "builtin"},
    {"io", "bases", "schedules"},
    {"scheduler", "networks", "metrics", "pictures"},
    {"task", "simulation"},
    {"pipelines"},
    {"training"},
    {"tasks"},
    {"cli", "app", "baselines"},
]


def imports(module):
    """What it imports of ours as it is loaded."""
    package = module if MODULES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.parse(MODULES[module].read_text("utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from ({f"{source}.{alias.name}" for alias in node.names} & MODULES.keys() or {source})


def layer(module):
    return next(
        (index for index, names in enumerate(LAYERS) if module.split(".")[1:2] in [[name] for name in names]), -1
    )


def test_imports_point_one_way():
    graph = {module: set(imports(module)) for module in MODULES}
    TopologicalSorter(graph).prepare()  # It raises on a cycle.
    assert [
        (module, other) for module, others in graph.items() for other in others if layer(other) > layer(module)
    ] == []


@pytest.mark.parametrize(
    "name",
    ["EDARestorationPipeline", "EDAGenerationPipeline", "EDAScheduler", "Task", "Basis", "Recipe", "Option", "train"],
)
def test_public_names_are_listed_and_have_an_example(name):
    assert name in dir(eda_diffusers) and "Example:" in inspect.getdoc(getattr(eda_diffusers, name))


@pytest.mark.parametrize("module", [name for name, path in MODULES.items() if ">>>" in path.read_text("utf-8")])
def test_docstring_examples_run(module):
    assert doctest.testmod(importlib.import_module(module)).failed == 0
