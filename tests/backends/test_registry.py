"""The registry is the only place that tells backends apart. import-linter guards the imports."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from reconciler.backends.registry import DEFAULT_BACKEND, PROVIDERS, provider_for
from reconciler.faults import CannotRun

PACKAGE = Path(__file__).parents[2] / "reconciler"


def comparisons(source):
    """The lines that compare or match something with a backend's name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node.value]
            values = [each for side in sides for each in getattr(side, "elts", [side])]
            if any(isinstance(value, ast.Constant) and value.value in PROVIDERS for value in values):
                yield node.lineno


@pytest.mark.parametrize(
    "source", ['s.backend == "local"', '"kubernetes" != name', 'b in ("local",)', 'match b:\n case "local": pass']
)
def test_a_comparison_is_found_however_it_is_written(source):
    assert list(comparisons(source))


def test_only_the_settings_compare_a_backends_name():
    found = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if any(comparisons(path.read_text()))}
    assert found == {"spec/settings.py"}


def test_the_schema_offers_exactly_the_registered_backends():
    field = json.loads((PACKAGE / "schemas/settings.json").read_text())["properties"]["backend"]
    assert (field["enum"], field["default"]) == (list(PROVIDERS), DEFAULT_BACKEND)


def test_an_unknown_backend_is_refused_with_those_that_exist():
    with pytest.raises(CannotRun, match=r'no backend "slurm", only local and kubernetes'):
        provider_for("slurm")


@pytest.mark.parametrize("name", PROVIDERS)
def test_finding_a_provider_imports_no_other_backend_and_no_cluster_client(name):
    script = f"import sys, reconciler.backends.registry as r; r.provider_for({name!r}); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert f"reconciler.backends.{name}" in imported
    assert not imported & {"kubernetes", *(f"reconciler.backends.{other}" for other in PROVIDERS if other != name)}
