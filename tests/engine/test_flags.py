import json
from importlib.resources import files

import pytest

from reconciler.engine.flags import parse_flags

SCHEMA = json.loads((files("reconciler") / "schemas/submission.json").read_bytes())
ARGS = SCHEMA["properties"]["serving"]["properties"]["args"]["properties"]
PARSERS = {"tool-call-parser": "hermes", "reasoning-parser": "qwen3"}


@pytest.mark.parametrize("name", ARGS)
def test_every_flag_that_a_submission_may_set_is_read_in_both_spellings(name):
    rule = ARGS[name]
    if rule["type"] == "boolean":
        cases = [([f"--{name}"], True), ([f"--no-{name}"], False)]
    else:
        value = rule["enum"][-1] if "enum" in rule else PARSERS.get(name) or rule["maximum"]
        cases = [([f"--{name}={value}"], value), ([f"--{name}", str(value)], value)]
    for argv, expected in cases:
        assert getattr(parse_flags(["folder", *argv]), name.replace("-", "_")) == expected


@pytest.mark.parametrize("argv", [["folder"], ["--model", "folder"]])
def test_the_folder_is_the_default_name(argv):
    flags = parse_flags(argv)
    assert (flags.model, flags.served_model_name, flags.host) == ("folder", ["folder"], "127.0.0.1")


@pytest.mark.parametrize("flag", ["--trust-remote-code", "--task=generate", "--dtype=int3", "--max-num-seqs=0"])
def test_a_wrong_flag_is_named_in_the_last_line(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_flags(["folder", flag])
    assert flag.split("=")[0] in capsys.readouterr().err.splitlines()[-1]
