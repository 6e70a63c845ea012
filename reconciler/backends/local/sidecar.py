"""`URI MODEL COMMAND...`: starts the mirror of a base's adapters, then becomes the server that loads them."""

import os
import subprocess
import sys
from pathlib import Path

from reconciler.backends.local import environment
from reconciler.store.mirror.folder import AdapterFolder, server_env

COMMAND = (sys.executable, "-m", "reconciler.backends.local.sidecar")
# As the kubelet would. The signal that stops the process group ends the shell too.
_RESTARTING = 'while :; do "$@"; sleep 1; done'


def main(uri: str, model: str, *command: str) -> None:
    folder = Path("adapters").absolute()  # a server runs in a folder of its own
    AdapterFolder(folder, model).prepare()
    mirror = [sys.executable, "-m", "reconciler", "mirror", uri, str(folder), f"--model={model}"]
    subprocess.Popen(["/bin/sh", "-c", _RESTARTING, "reconciler-mirror", *mirror])
    os.execve(command[0], command, environment.for_server(os.environ) | server_env(str(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
