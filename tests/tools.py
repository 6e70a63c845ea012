"""The programs that tests run for real, installed once from conda-forge into `.tools`."""

import asyncio
import hashlib
from functools import cache
from pathlib import Path

from filelock import FileLock

PACKAGES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "minio-server")
# Apart, so that linting does not wait for a cluster's download. actionlint checks scripts only if it finds shellcheck.
LINTERS = ("actionlint", "shellcheck")
DATABASE = ("postgresql=18",)
HELM = ("kubernetes-helm",)
NODE = ("kubernetes-node=1.34", "coredns")
FOLDER = Path(__file__).parents[1] / ".tools"


def tool(name):
    return str(_installed(LINTERS if name in LINTERS else HELM if name == "helm" else PACKAGES) / "bin" / name)


def node_tool(name):
    return _installed(NODE) / "bin" / name


def release_tools():
    """The folder with the programs that the release workflow runs."""
    return _installed((*HELM, "cosign")) / "bin"


def rclone():
    return _installed(("rclone",)) / "bin/rclone"


def nginx():
    return _installed(("nginx",)) / "sbin/nginx"


def postgresql():
    return _installed(DATABASE)


def reinstall(installed, prefix):
    """The same packages, from the download cache. A plain copy would still read its files from the old place."""
    import rattler

    records = [rattler.PrefixRecord.from_path(file) for file in installed.glob("conda-meta/*.json")]
    asyncio.run(rattler.install(records, prefix, show_progress=False))
    return prefix


@cache
def _installed(packages):
    prefix = FOLDER / f"conda-{hashlib.sha256(str(packages).encode()).hexdigest()[:8]}"
    with FileLock(FOLDER / "lock"):
        if not (prefix / "done").exists():
            asyncio.run(_install(packages, prefix))
            (prefix / "done").touch()
    return prefix


async def _install(packages, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    _installed(PACKAGES)
    _installed(DATABASE)
    _installed(HELM)
