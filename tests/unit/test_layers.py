"""Imports point one way, without cycles, and code that runs on nodes needs no library that nodes lack."""

import ast
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

MODULE_UTILS_DIRECTORY = Path(__file__).parents[2] / "plugins" / "module_utils"
# A package may import only from those on the rows below it.
LAYERS = (
    ("_ansible",),
    ("_preflight", "_cli"),
    ("_autoscaler", "_quick_terminate", "_notices", "_install"),
    ("_restart", "_scale_down"),
    ("_config", "_drain", "_agent"),
    ("_engine", "_cloud", "_host"),
    ("_common",),
)
LAYER_INDEX = {name: index for index, names in enumerate(LAYERS) for name in names}
ALLOWED_LIBRARIES = {
    "_ansible": {"ansible"},
    "_cloud": {"boto3", "botocore", "google", "jmespath", "requests", "urllib3"},
    "_quick_terminate": {"cryptography", "h2", "pyroute2"},
}


def iterate_imports(path):
    """Yield each import as a path below module_utils, or as a library's name."""
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.ImportFrom):
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                yield path.parents[node.level - 1].joinpath(*name.split(".")).relative_to(MODULE_UTILS_DIRECTORY)


@pytest.mark.parametrize("package", sorted(path.stem for path in MODULE_UTILS_DIRECTORY.glob("_[a-z]*")))
def test_package_imports_only_from_lower_layers(package):
    def is_allowed(imported):
        if isinstance(imported, Path):
            return imported.parts[0] == package or LAYER_INDEX[imported.parts[0]] > LAYER_INDEX[package]
        return imported in sys.stdlib_module_names or imported in ALLOWED_LIBRARIES.get(package, ())

    files = list(MODULE_UTILS_DIRECTORY.glob(f"{package}/**/*.py"))
    assert [(file.name, str(name)) for file in files for name in iterate_imports(file) if not is_allowed(name)] == []


def test_modules_have_no_import_cycle():
    graph = {
        path.relative_to(MODULE_UTILS_DIRECTORY).with_suffix(""): set(iterate_imports(path))
        for path in MODULE_UTILS_DIRECTORY.glob("**/*.py")
    }
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()
