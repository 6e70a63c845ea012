"""The tutorial and the how-tos, followed from their pages with the real model, in one fleet."""

import subprocess

import pytest

from tests.adapters import smol_folder
from tests.cli.user import until
from tests.docs.pages import DOCS, Step, listed_commands, steps_of
from tests.docs.terminal import Terminal

HOW_TOS = sorted(str(path.relative_to(DOCS)) for path in (DOCS / "how-to").rglob("*.md"))


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    """A reader's terminal at the end of the tutorial. Its last section, which cleans up, must leave no process."""
    smol_folder()
    steps = steps_of("tutorial.md")
    terminal = Terminal(tmp_path_factory.mktemp("reader"))
    try:
        terminal.follow(step for step in steps if step.section != "Clean up")
        yield terminal
        terminal.follow(step for step in steps if step.section == "Clean up")
        until(lambda: not terminal.processes())
    finally:
        terminal.close()


def state_of(terminal):
    """What the next page starts from: the shell's folder, its committed files and its uncommitted changes."""
    folder = terminal.paste(Step("pwd"))[1].strip()
    commands = (["rev-parse", "HEAD^{tree}"], ["status", "--porcelain"])
    return folder, [subprocess.check_output(["git", "-C", folder, *each]) for each in commands]


@pytest.mark.parametrize("page", HOW_TOS)
def test_a_how_to_works_as_written_and_leaves_the_tutorials_fleet_as_it_was(terminal, page):
    before, running = state_of(terminal), len(terminal.processes())
    terminal.follow(steps_of(page))
    assert state_of(terminal) == before
    until(lambda: len(terminal.processes()) == running)


def test_the_upgrades_commands_work_on_the_tutorials_fleet(terminal):
    steps = [*listed_commands("upgrade.md"), *steps_of("upgrade.md")]
    assert steps
    terminal.follow(steps)


def test_only_a_marked_block_is_left_out(tmp_path):
    (page := tmp_path / "page.md").write_text("```sh needs=cluster\nhelm list\n```\n\n```sh exit=1\nfalse\n```\n")
    assert [(step.commands, step.status) for step in steps_of(page)] == [("false\n", 1)]
    page.write_text("```bash\nls\n```\n")
    with pytest.raises(AssertionError, match="fence commands as sh"):
        steps_of(page)


@pytest.mark.parametrize("page", ["tutorial.md", *HOW_TOS])
def test_a_guide_has_commands_whose_output_is_checked(page):
    assert any(step.shown for step in steps_of(page))


@pytest.mark.parametrize(
    ("shown", "missing"),
    [
        ("10:00:00 smol: deployed\nsmol deployed ...", []),
        ("smol failed ...", ["smol failed ..."]),
        ("smol deployed", ["smol deployed"]),
        ("smol deployed ...\n10:00:00 smol: deployed", ["10:00:00 smol: deployed"]),
    ],
)
def test_shown_output_must_be_printed_in_whole_lines_and_in_order(shown, missing):
    assert Step("", shown=shown).missing_from("17:31:02 smol: deployed\nsmol   deployed  3s\n") == missing
