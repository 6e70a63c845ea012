"""The entry point of `reconciler demo`."""

import typer

app = typer.Typer()


@app.command()
def demo() -> None:
    """Show the whole story in a scratch fleet, with a small real model."""
    from reconciler.cli.demo.story import tell

    tell()
