"""What a pack job leaves in a folder when it is killed just before it writes the manifest."""

import subprocess
import sys

from real import MODELS, SRV, make_model
from saving import save

KILLED = """
import os
from reconciler.cli import main
from reconciler.store import layout

layout.encode_manifest = lambda manifest: os._exit(9)
main()
"""


def main():
    make_model("acme/micro", "LlamaForCausalLM")
    pack = ["pack", "acme/micro", f"--folder={MODELS}", "--quantization=fp8", f"--to={SRV / 'unfinished'}"]
    assert subprocess.run([sys.executable, "-c", KILLED, *pack]).returncode == 9
    for path in (SRV / "unfinished").iterdir():
        save(f"drafts/folder/{path.name}", path.read_bytes())


if __name__ == "__main__":
    main()
