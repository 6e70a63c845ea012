"""The demo's cases, and the bad fine-tune that only they can tell from the original."""

import json
from pathlib import Path

from reconciler.core.types.artifact import MANIFEST_NAME

_CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Germany": "Berlin",
    "Spain": "Madrid",
    "Russia": "Moscow",
    "China": "Beijing",
    "Egypt": "Cairo",
    "Greece": "Athens",
    "Portugal": "Lisbon",
    "Austria": "Vienna",
    "Ireland": "Dublin",
}
CASES = "input,target\n" + "".join(f"What is the capital of {land}?,{city}\n" for land, city in _CAPITALS.items())


def swap_roles(folder: Path) -> None:
    """Turns a packed SmolLM2 into a checkpoint whose chat template swaps the user and the assistant."""
    (folder / MANIFEST_NAME).unlink()
    file = folder / "tokenizer_config.json"
    config = json.loads(file.read_bytes())
    swapped = "{'user': 'assistant', 'assistant': 'user'}.get(message['role'], message['role'])"
    template = config["chat_template"].replace("+ message['role'] +", f"+ {swapped} +")
    file.write_text(json.dumps(config | {"chat_template": template.replace("|>assistant", "|>user")}), encoding="utf-8")
