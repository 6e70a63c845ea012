"""The program that runs regular expressions and JSON schemas on replies: `sandbox.py SECONDS`.

It reads a list of [kind, value, reply], and prints a line for each: true, false, or why that check cannot be run.
"""

import json
import re
import resource
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry

MAX_BYTES = 2**30


class _TooSlow(BaseException):
    pass


def _holds(kind: str, value: Any, reply: str) -> bool:
    if kind == "regex":
        return re.search(value, reply) is not None
    try:
        document = json.loads(reply, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return False
    # With a registry of its own, a validator fetches nothing.
    return value is None or validator_for(value, Draft202012Validator)(value, registry=Registry()).is_valid(document)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _interrupt(*_: object) -> NoReturn:
    raise _TooSlow


def main(seconds: float) -> None:
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    # The timer counts CPU time, so a busy machine fails no check.
    signal.signal(signal.SIGPROF, _interrupt)
    for kind, value, reply in json.load(sys.stdin):
        result: bool | str
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            result = _holds(kind, value, reply)
            signal.setitimer(signal.ITIMER_PROF, 0)
        except _TooSlow:
            result = f"took over {seconds:g} s"
        except Exception as error:
            result = f"cannot be run ({type(error).__name__}: {str(error)[:200]})"
        print(json.dumps(result), flush=True)
        if isinstance(result, str):
            return


if __name__ == "__main__":
    main(float(sys.argv[1]))
