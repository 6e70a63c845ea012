"""The token limits that `new` writes."""

import pytest
import yaml

from tests.cli.user import User
from tests.hub.checkpoints import write_checkpoint


@pytest.mark.parametrize(
    ("context", "settings", "expected"),
    [
        (131072, "kubernetes: {gpus: [L4]}", (14336, 2048)),
        (4096, "kubernetes: {gpus: [L4]}", (3072, 1024)),
        (131072, "", (2048, 128)),
        (256, "", (192, 64)),
        (
            131072,
            "kubernetes: {gpus: [L4]}\nlimits: {max_input_tokens: 3000}\n"
            "defaults: {generation_params: {max_output_tokens: 99}}",
            (3000, 99),
        ),
    ],
)
def test_the_limits_suit_the_model_and_the_fleet(tmp_path, context, settings, expected):
    user = User(tmp_path)
    user("init")
    write_checkpoint(user.folder / "models/acme/m", max_position_embeddings=context)
    (user.folder / "reconciler.yaml").write_text(f"models: {{folders: [models]}}\n{settings}\n")
    text = (user.folder / user("new", "acme/m").stdout.strip()).read_text()
    assert tuple(yaml.safe_load(text)["generation_params"].values()) == expected
    assert f"# The model's context is {context:,} tokens." in text
    assert user("validate", "--online").stdout == ""
