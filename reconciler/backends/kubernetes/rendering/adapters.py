"""What the pod of a server that takes LoRA adapters must have, whichever template renders it."""

from collections.abc import Iterator

from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.rendering import manifests
from reconciler.core.types.plans import Document
from reconciler.store.mirror.folder import GUARD_MODULE, MODULES, server_env

# The names of the sidecar and of its init container.
MIRROR, PREPARE = "mirror", "prepare-mirror"
FOLDER = "/mnt/adapters"
ENV = server_env(FOLDER) | {"PYTHONPATH": f"{FOLDER}/{MODULES}"}
GUARD_FLAG = f"--middleware={GUARD_MODULE}.AdapterGuard"


def missing_from(pod: Document) -> Iterator[str]:
    """The parts that a fleet's own template or patch has left out."""
    containers = manifests.containers(pod)
    if MIRROR not in _each(containers, "name"):
        yield f"the container {MIRROR}"
    if PREPARE not in _each(pod.get("initContainers"), "name"):
        yield f"the init container {PREPARE}"
    server = next((each for each in containers if each.get("name") != MIRROR), {})
    words = f"{server.get('command')} {server.get('args')}"
    yield from (flag for flag in ("--enable-lora", GUARD_FLAG) if flag not in words)
    yield from (name for name in ENV if name not in _each(server.get("env"), "name"))
    if FOLDER not in _each(server.get("volumeMounts"), "mountPath"):
        yield f"the server's mount of {FOLDER}"


def _each(items: object, field: str) -> list[object]:
    return [dig(item, field) for item in items if isinstance(item, dict)] if isinstance(items, list) else []
