"""The list of commands in `--help`, under a heading for each folder of this package."""

from typing import Any

from typer.core import TyperGroup

HEADINGS = {
    "authoring": "Write and review",
    "running": "Run the fleet",
    "inspecting": "Inspect",
    "serving": "Call the models",
    "arena": "Rank by votes",
    "jobs": "Run one job by hand",
    "demo": "Try it out",
}


class GroupedCommands(TyperGroup):
    """Lists each command with its first sentence, which a narrow terminal wraps and never cuts."""

    # Click's types are `Any` here, since Typer keeps its copy of Click private.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        rows: dict[str, list[tuple[str, str]]] = {folder: [] for folder in HEADINGS}
        for name, command in self.commands.items():
            rows[_folder(command)].append((name.ljust(width), command.get_short_help_str(limit=200)))
        for folder, heading in HEADINGS.items():
            with formatter.section(heading):
                formatter.write_dl(rows[folder])


def _folder(command: Any) -> str:
    if isinstance(command, TyperGroup):
        return _folder(next(iter(command.commands.values())))
    return str(command.callback.__module__).split(".")[2]
