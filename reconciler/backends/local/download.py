"""`URI FOLDER REPORT COMMAND...`: fetches an artifact from a remote store, then becomes the server that reads it."""

import os
import sys
from pathlib import Path

from reconciler.backends.local import environment, files, sidecar
from reconciler.faults import Fault
from reconciler.store import open_artifact


def main(uri: str, folder: str, report: str, *command: str) -> None:
    print(f"downloading {uri}")
    try:
        open_artifact(uri).download(Path(folder))
    except Fault as fault:
        files.write(Path(report), fault.failure)
        sys.exit(str(fault))
    # The mirror needs the store's credentials too. Its starter keeps them from the server.
    mirrors = command[: len(sidecar.COMMAND)] == sidecar.COMMAND
    os.execve(command[0], command, environment.for_server(os.environ, downloads=mirrors))


if __name__ == "__main__":
    main(*sys.argv[1:])
