"""`--middleware`: an ASGI class or a coroutine function, by its import path, as `vllm serve` takes it."""

import inspect
import pkgutil

from fastapi import FastAPI

from reconciler.faults import Terminal


def add_middleware(app: FastAPI, path: str) -> None:
    try:
        imported = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise Terminal("ModelDoesNotLoad", f"cannot import --middleware {path}: {error}; check PYTHONPATH") from error
    if inspect.isclass(imported):
        app.add_middleware(imported)  # type: ignore[arg-type]
    elif inspect.iscoroutinefunction(imported):
        app.middleware("http")(imported)
    else:
        raise Terminal("ModelDoesNotLoad", f"--middleware {path} is neither a class nor an async function")
