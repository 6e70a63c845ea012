"""The state folder and the repository of a fleet on the local backend."""

import subprocess
from contextlib import closing, suppress

from real import STATE, open_rig, tell
from saving import printed, save

from reconciler.backends.local.backend import stop_all


def copy(*patterns, to):
    for path in (path for pattern in patterns for path in STATE.glob(pattern)):
        with suppress(FileNotFoundError, IsADirectoryError):
            save(f"{to}/{path.relative_to(STATE)}", path.read_bytes())


def main():
    try:
        with closing(open_rig()) as rig:
            tell(rig, lambda: copy("live/*/*/spec.json", "live/*/*/report.json", to="machine/seen"))
            copy("live/addresses/*", "live/services/*/spec.json", "store/**/*", to="machine/state")
            save(
                "machine/repository.fast-export", subprocess.check_output(["git", "fast-export", "--all"], cwd=rig.work)
            )
            for command in ("status", "history"):
                save(f"machine/printed/{command}.json", printed(rig, command, "--format=json"))
    finally:
        stop_all(STATE / "live")


if __name__ == "__main__":
    main()
