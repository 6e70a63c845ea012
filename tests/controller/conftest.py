from contextlib import ExitStack, closing

import pytest

from tests.controller.rig import MemoryRig


@pytest.fixture
def make_rig(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(MemoryRig(tmp_path_factory.mktemp("rig"), **options)))


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def deployed(rig):
    rig.submit("a")
    rig.settle()
    return rig
