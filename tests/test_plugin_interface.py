import ast
import importlib
import inspect
import re
import tomllib

import pytest

from nephron import Series, quantities
from nephron.contract.plugin import installed_plugins
from nephron.engine.version import bundled_versions
from tests.support import ROOT

CONTRACTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
    "contracts"
]
(INTERFACE,) = (each for each in CONTRACTS if "docs/plugins.md" in each["name"])
MODULES = ["nephron", *(line.partition(" -> ")[2] for line in INTERFACE["allowed_imports"])]
SHARED = [importlib.import_module(f"nephron.{m}") for m in ("residual", "proteinuria")] + [
    quantities
]


def public(name):
    """A module's `__all__`, or else what it defines without a leading underscore."""
    module = importlib.import_module(name)
    if hasattr(module, "__all__"):
        return set(module.__all__)
    body = ast.parse(inspect.getsource(module)).body
    names = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    names |= {target.id for node in body for target in getattr(node, "targets", ())}
    return {each for each in names if not each.startswith("_")}


def test_the_docs_list_the_modules_that_the_linter_allows():
    page = (ROOT / "docs/plugins.md").read_text()
    cells = re.findall(r"^\| (`nephron.*?) \|", page, re.MULTILINE)
    assert set(re.findall(r"`(.+?)`", " ".join(cells))) == set(MODULES)


def test_the_linter_holds_every_bundled_plugin():
    packages = {path.name for path in (ROOT / "plugins").glob("nephron_*/")}
    assert set(INTERFACE["source_modules"]) == packages


@pytest.mark.parametrize("module", MODULES)
def test_every_public_class_and_function_has_a_docstring(module):
    named = {
        name: inspect.unwrap(getattr(importlib.import_module(module), name))
        for name in public(module)
    }
    # A dataclass without a docstring is given its signature as one, so this reads the source.
    assert not [
        name
        for name, each in named.items()
        if (inspect.isfunction(each) or inspect.isclass(each))
        and not ast.get_docstring(ast.parse(inspect.getsource(each)).body[0])
    ]


def test_plugins_import_only_public_names():
    for path in (ROOT / "plugins").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in MODULES:
                names = {a.name for a in node.names if f"{node.module}.{a.name}" not in MODULES}
                assert names <= public(node.module), path


def names_of(fields):
    for field in fields:
        yield field.name
        yield from names_of(field.kind.fields if isinstance(field.kind, Series) else ())


def names_that_belong_to_plugins():
    """Models, plugins and fields. A name of one word, such as `risk`, is common language."""
    names = set()
    for model, version in bundled_versions():
        spec = version.load().spec
        names |= {model, version.plugin, *names_of([*spec.inputs, *spec.outputs, *spec.options])}
    for plugin in installed_plugins().values():
        for spec in (simulator.estimator.spec for simulator in plugin.simulators.values()):
            names |= set(names_of([*spec.inputs, *spec.outputs, *spec.options]))
    shared = {getattr(each, "name", "") for module in SHARED for each in vars(module).values()}
    return {name for name in names - shared if re.search("[-_]", name)}


def test_core_names_no_plugins_model_or_field():
    """Docstrings may, as `--help` has examples; and so may the demo."""
    pattern = re.compile(rf"\b({'|'.join(names_that_belong_to_plugins())})\b")
    found = set()
    for path in (
        p for top in ("nephron", "registry", "services") for p in (ROOT / top).rglob("*.py")
    ):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
        found |= {(path.name, n) for t in texts if isinstance(t, str) for n in pattern.findall(t)}
    assert not {(file, name) for file, name in found if file != "demo.py"}
