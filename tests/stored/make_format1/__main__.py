"""Writes tests/stored/format1 anew: `python -m tests.stored.make_format1 [PART...]`.

The other files of this folder run inside the release. Their imports name its modules, and follow no later rename.
Each runs in a mount namespace with an empty /srv, so that the paths in what the release stores are the same anywhere.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.stored.release import FORMAT1, ROOT, extract

PARTS = {
    "branches": ("local", "kubernetes", "battles"),
    "machine": ("machine",),
    "drafts": ("drafts",),
    "cluster": ("cluster",),
}
IN_EMPTY_SRV = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs srv /srv && exec "$@"', "sh"]


def main(parts):
    with tempfile.TemporaryDirectory() as scratch:
        release = extract(Path(scratch))
        (ROOT / ".tools").mkdir(exist_ok=True)
        (release / ".tools").symlink_to((ROOT / ".tools").resolve())
        env = {name: value for name, value in os.environ.items() if not name.startswith(("RECONCILER_", "HF_", "AWS_"))}
        env |= {
            "PYTHONPATH": str(release),
            "XDG_STATE_HOME": "/srv/xdg",
            "HF_HUB_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "OMP_NUM_THREADS": "1",
        }
        for part in parts:
            for folder in PARTS[part]:
                shutil.rmtree(FORMAT1 / folder, ignore_errors=True)
            script = Path(__file__).with_name(f"{part}.py")
            subprocess.run([*IN_EMPTY_SRV, sys.executable, script, FORMAT1], cwd=release, env=env, check=True)


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
