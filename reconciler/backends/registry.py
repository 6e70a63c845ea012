"""The backends that a fleet's settings can name."""

from functools import cache
from pkgutil import resolve_name

from reconciler.backends.provider import Provider
from reconciler.faults import CannotRun

DEFAULT_BACKEND = "local"
# As import paths, so that a fleet imports no backend but its own.
PROVIDERS = {
    "local": "reconciler.backends.local.provider:LocalProvider",
    "kubernetes": "reconciler.backends.kubernetes.provider:KubernetesProvider",
}


@cache
def provider_for(backend: str) -> Provider:
    """The provider of the backend with this name."""
    if backend not in PROVIDERS:
        raise CannotRun(f'this version of reconciler has no backend "{backend}", only {" and ".join(PROVIDERS)}')
    provider: Provider = resolve_name(PROVIDERS[backend])()
    return provider
