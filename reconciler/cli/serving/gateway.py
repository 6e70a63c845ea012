"""`gateway`."""

import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli.context import Branch, Repo
from reconciler.faults import CannotRun, Outage

app = typer.Typer()
KEYS, KEYS_FILE = "RECONCILER_API_KEYS", "RECONCILER_KEYS_FILE"


@app.command()
def gateway(
    ctx: typer.Context,
    repo: Repo = None,
    branch: Branch = None,
    listen: Annotated[str, typer.Option(metavar="[HOST]:PORT", help="Beyond loopback it needs API keys.")] = (
        "127.0.0.1:8000"
    ),
    max_body_bytes: Annotated[int, typer.Option(metavar="N", min=1, help="The largest request.")] = 2**20,
    timeout: Annotated[float, typer.Option(metavar="S", min=0.001, max=86400, help="The longest request.")] = 120,
    max_requests: Annotated[int, typer.Option(metavar="N", min=1, help="Requests at once.")] = 1024,
    max_per_model: Annotated[int, typer.Option(metavar="N", min=1, help="Requests at once for one model.")] = 256,
    wake_seconds: Annotated[
        float, typer.Option(metavar="S", min=1, max=86400, help="How long a request is held for a model to wake.")
    ] = 540,
    max_waiting: Annotated[int, typer.Option(metavar="N", min=1, help="Requests held at once.")] = 512,
    keys_file: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar=KEYS_FILE, help="Named keys, read again when it changes.")
    ] = None,
    access_log: Annotated[bool, typer.Option(help="Print a line of JSON for each request.")] = True,
    counters_listen: Annotated[
        str | None, typer.Option(metavar="[HOST]:PORT", help="Where a loop on Kubernetes reads the counters.")
    ] = None,
) -> None:
    """Serve one OpenAI-compatible API and the dashboard."""
    import logging
    import resource
    import signal

    from reconciler.arena.access import DATABASE_URL
    from reconciler.backends.registry import provider_for
    from reconciler.cli.fleet import find_last_state_dir

    with needing_gateway_extra():
        from reconciler.gateway.app import create_server
        from reconciler.gateway.guard import Limits
        from reconciler.gateway.routing.table import RouteTable

    keys = tuple(os.environ.get(KEYS, "").replace(",", " ").split())
    listener, host = _listening("--listen", listen, may_be_open=bool(keys or keys_file)), listen.rpartition(":")[0]
    counters = _listening("--counters-listen", counters_listen, may_be_open=True) if counters_listen else None

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("reconciler")
    log.setLevel(logging.INFO)
    # Each text is counted in a thread of its own already.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # A shell's usual limit of 256 or 1,024 files is too few for --max-requests, at two connections each.
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = max(soft, 4 * (max_requests + max_waiting))
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )
    # uvicorn raises the signal again once it has drained.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    state_dir = find_last_state_dir(ctx.obj, repo)
    with suppress(KeyboardInterrupt), listener, closing(RouteTable(state_dir, branch)) as table:
        url = f"http://{host or '0.0.0.0'}:{listener.getsockname()[1]}"
        log.info("Serving %s at %s/v1. Models now: %d. Ctrl-C stops.", state_dir.remote, url, len(table.targets))
        log.info("The dashboard is at %s/dashboard", url)
        if not provider_for(table.settings.backend).shares_disk:
            with suppress(Outage):
                if isinstance(place := table.arena.place(table.settings), Path):
                    log.warning(
                        "Votes go to %s, which pods do not see. For their database, set %s.", place, DATABASE_URL
                    )
        limits = Limits(
            keys, max_body_bytes, timeout, max_requests, max_per_model, keys_file, wake_seconds, max_waiting
        )
        create_server(table, limits, _print_line if access_log else None, counters).run([listener])


def _listening(option: str, listen: str, *, may_be_open: bool) -> socket.socket:
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise CannotRun(f'{option} takes HOST:PORT or :PORT, not "{listen}"')
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
        if not may_be_open and not ipaddress.ip_address(address[0]).is_loopback:
            advice = f"Set {KEYS} to KEY[,KEY...], or give --keys-file."
            raise CannotRun(f"{listen} is open to other machines, so it needs API keys. {advice}")
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise CannotRun(f"cannot listen on {listen}: {error}. Choose another with {option}.") from None


def _print_line(line: bytes) -> None:
    with suppress(OSError):  # a reader of the log that has gone must not fail requests
        os.write(sys.stdout.fileno(), line)


@contextmanager
def needing_gateway_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise CannotRun(f"this needs {error.name}; install it with `pip install 'reconciler[gateway]'`") from None
