"""Rules for the source that no linter checks."""

import ast
from collections import defaultdict

from tests.helpers import ROOT


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path in (ROOT / "converse_loop").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(path.name)

    assert "Loop" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
