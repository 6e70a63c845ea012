"""`--help`, and completion in a real bash."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from reconciler.cli import app

ROOT = typer.main.get_command(app)
# What readline does at a Tab, with the function that the script has registered.
TAB = """\
source <(reconciler completion bash)
read -ra registered <<< "$(complete -p reconciler)"
for line; do
  read -ra COMP_WORDS <<< "$line"
  [[ $line == *" " ]] && COMP_WORDS+=("")
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  "${registered[-2]}" reconciler
  echo "${COMPREPLY[*]}"
done
"""


def help_of(*words):
    return CliRunner().invoke(app, [*words, "--help"], env={"COLUMNS": "80"}).output


@pytest.mark.parametrize("words", [(), ("battles",)])
def test_every_command_is_listed_once_with_a_whole_sentence_that_fits_its_line(words):
    text, group = help_of(*words), ROOT.commands[words[0]] if words else ROOT
    assert max(map(len, text.splitlines())) <= 80
    for name, command in group.commands.items():
        [summary] = re.findall(rf"(?m)^  {name}  +(.*)$", text)
        assert summary == re.match(r"(?s).*?\.(?=\s|$)", command.help)[0]


def test_commands_are_grouped_as_their_folders_are():
    groups = [re.findall(r"(?m)^  (\w+)", block) for block in help_of().split("\n\n")[3:]]
    assert ["status", "history", "logs", "verify"] in groups
    assert len(groups) == len(list(Path(sys.modules["reconciler.cli"].__file__).parent.glob("*/__init__.py")))


def test_bash_completes_commands_flags_and_ids_without_git_or_a_network(tmp_path):
    for path in ("submissions/v10.yaml", "submissions/team/v2.yml", "submissions/$(bad).yaml", "routes/chat.yaml"):
        (tmp_path / "fleet" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fleet" / path).touch()
    expected = {
        "reconciler sta": "status",
        "reconciler logs --fo": "--follow",
        "reconciler status --format ": "text json",
        "reconciler status -w ": "chat v2 v10",
        "reconciler logs ": "v2 v10",
        "reconciler -C .. render v2 v1": "v10",
        f"reconciler -C {tmp_path} chat ": "",
    }
    (command := tmp_path / "reconciler").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m reconciler "$@"')
    command.chmod(0o755)
    (tmp_path / "env").symlink_to("/usr/bin/env")
    done = subprocess.run(
        ["/bin/bash", "--norc", "-c", TAB, "bash", *expected],
        cwd=tmp_path / "fleet/submissions",
        env=os.environ | {"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (dict(zip(expected, done.stdout.splitlines(), strict=False)), done.stderr) == (expected, "")
