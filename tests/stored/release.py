"""The code of the release that wrote format 1, taken from this repository's history."""

import subprocess
from pathlib import Path

COMMIT = "adefae84af7dbd977392d3cbbde55247aff3d42c"
ROOT = Path(__file__).parents[2]
FORMAT1 = Path(__file__).parent / "format1"


def extract(folder):
    """With `folder` on PYTHONPATH, the release's `reconciler` comes before the installed one."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(
            f"This clone lacks the released commit {COMMIT[:7]}. Fetch the whole history, as with "
            f"`git fetch --unshallow`. git said: {archive.stderr.decode().strip()}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
