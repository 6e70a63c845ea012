"""What the pages are told of the fleet. Settings go out field by field, since some hold credentials."""

from reconciler.gateway.dashboard.views.detail import history, submission
from reconciler.gateway.dashboard.views.frame import condition
from reconciler.gateway.dashboard.views.overview import fleet, standings

__all__ = ["condition", "fleet", "history", "standings", "submission"]
