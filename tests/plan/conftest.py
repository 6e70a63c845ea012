from tests.controller.conftest import deployed, make_rig, rig

__all__ = ["deployed", "make_rig", "rig"]
