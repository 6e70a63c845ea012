"""Progress on stderr: a spinner on a terminal, plain lines elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def live_progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows one line as the current state of the work."""
    if not sys.stderr.isatty():
        yield lambda line: print(line, file=sys.stderr, flush=True)
        return

    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    # Left to itself, Live would send what is printed to stdout through its own console, which is stderr.
    with Live(spinner, console=Console(file=sys.stderr), transient=True, refresh_per_second=10, redirect_stdout=False):
        yield lambda line: spinner.update(text=Text(line))
