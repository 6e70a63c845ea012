import pytest

from reconciler.core.placement import Placement, refuse_merge_that_orphans
from reconciler.faults import Terminal
from reconciler.spec.defaults import build_settings
from reconciler.spec.fleet import File
from reconciler.spec.loading.loader import load_fleet


def test_a_merge_that_undoes_a_refused_change_passes():
    base = load_fleet([File("reconciler.yaml", b"name: typo"), File("submissions/a.yaml", b"model_repo: acme/m")])
    settings = build_settings({"name": "ours"})
    refuse_merge_that_orphans(settings, base, Placement.of(settings), {})
    with pytest.raises(Terminal, match="name from typo to ours"):
        refuse_merge_that_orphans(settings, base, None, {})
