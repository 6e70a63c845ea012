"""The engine's entry point: loads the model, then listens. A failed start gives the cause in its last line."""

import argparse
import gc
import os
import signal
import socket
import sys
import time

from reconciler.engine.flags import parse_flags
from reconciler.faults import Fault, Retry


def main() -> None:
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, _quit)
    flags = parse_flags()
    # The libraries read these once, on import.
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    # Threads that spin while they wait make each token three times as slow once a pack job takes a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        _serve(flags)
    except Fault as fault:
        sys.exit(f"error: {' '.join(fault.message.split())}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: the engine needs {error.name}; install reconciler[local]")


def _serve(flags: argparse.Namespace) -> None:
    began = time.monotonic()
    print(f"Loading {flags.model}", file=sys.stderr)

    # These imports make millions of lasting objects, which the collector would walk again and again.
    gc.disable()
    try:
        import transformers.modeling_utils  # noqa: F401  # half of them, which would otherwise come with the model
        import uvicorn

        from reconciler.engine.api.server import create_app
        from reconciler.engine.model import load_model

        if flags.enable_lora:
            import reconciler.engine.lora  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()

    model = load_model(flags)
    server = uvicorn.Server(uvicorn.Config(create_app(model, flags), log_level="warning", lifespan="off"))
    server.handle_exit = _quit  # type: ignore[method-assign, assignment]
    listener = _listen(flags.host, flags.port)
    print(
        f"Serving {flags.served_model_name[0]} at {flags.host}:{listener.getsockname()[1]} "
        f"({model.network.dtype}, context {model.context}) after {time.monotonic() - began:.1f} s",
        file=sys.stderr,
    )
    server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise Retry("CannotListen", f"cannot listen on {host}:{port}: {error}; choose another --port") from error
    # asyncio leaves Nagle's algorithm on for a socket that it did not make, which delays each reply by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _quit(*_: object) -> None:
    # There is nothing to save, and an orderly exit would wait for a forward pass that cannot be interrupted.
    os._exit(0)


if __name__ == "__main__":
    main()
