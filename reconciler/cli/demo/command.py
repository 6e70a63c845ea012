"""The entry point of `reconciler demo`."""

import typer

app = typer.Typer()


@app.command()
def demo() -> None:
    """Deploy a small real model in a scratch fleet, then clean up."""
    from reconciler.cli.demo.story import tell

    tell()
