"""`make test-node`: builds what needs the package registries, then runs the story in a network namespace of its own."""

import os
import subprocess
import sys

from tests.adapters import make_adapter
from tests.models import make_tiny_llama
from tests.node import guest, images
from tests.tools import tool


def main():
    if advice := images.missing_tools():
        sys.exit(f"error: {advice}")
    print("Building the images and the node. The first time, this takes ten minutes.", flush=True)
    tool("helm"), tool("kubectl")
    controller = images.build("controller")
    print(
        f"The controller's image has {images.megabytes(controller)} MB, on a base of {images.megabytes(images.BASE)}."
    )
    server = images.with_program("vllm-stand-in", ["tests/node/model_server.py", "tests/checks/server.py"])
    model = images.once("model", make_tiny_llama)
    env = {
        "NODE_CONTROLLER_IMAGE": controller,
        "NODE_SERVER_IMAGE": server,
        "NODE_MODEL": str(model),
        "NODE_ADAPTER": str(images.once("adapter", lambda out: make_adapter(model, out, base_repo="acme/tiny"))),
        "NODE_ROOT": str(guest.node_files([controller, server])),
    }
    pytest = [sys.executable, "-m", "pytest", "--verbose", "--timeout=2400", "tests/node/story.py", *sys.argv[1:]]
    isolated = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh", *pytest]
    sys.exit(subprocess.run(isolated, cwd=images.ROOT, env=os.environ | env).returncode)


if __name__ == "__main__":
    main()
