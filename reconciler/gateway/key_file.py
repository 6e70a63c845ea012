"""Named API keys: what each may do, and the file that lists them."""

import logging
import re
import time
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from reconciler.faults import CannotRun

CHECK_SECONDS = 1.0
MAX_BYTES = 2**20
log = logging.getLogger(__name__)


class Key(Struct, frozen=True, forbid_unknown_fields=True):
    """An API key. `models` are ids, in which * stands for any text."""

    name: Annotated[str, Meta(pattern=r"\A\w[\w.@-]{0,62}\Z")]
    key: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]
    models: tuple[str, ...] = ("*",)
    requests_per_minute: Annotated[int, Meta(ge=1)] | None = None
    vote: bool = False
    dashboard: bool = False

    def may_call(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self.models)

    def __repr__(self) -> str:
        return f"Key({self.name})"


class _Content(Struct, forbid_unknown_fields=True):
    keys: tuple[Key, ...] | Literal[""]


class KeyFile:
    """The keys in a YAML file, read again when it changes. While it is invalid or missing, the last good keys stay."""

    def __init__(self, path: Path) -> None:
        """Raises `CannotRun` if the file is not valid now."""
        self._path, self._checked = path, time.monotonic()
        self._data = self._read()
        self._keys = self._parse(self._data)
        self.problem: str | None = None

    @property
    def keys(self) -> tuple[Key, ...]:
        if (now := time.monotonic()) - self._checked >= CHECK_SECONDS:
            self._checked = now
            self._refresh()
        return self._keys

    def _refresh(self) -> None:
        try:
            if (data := self._read()) != self._data or self.problem:
                self._data, self._keys, self.problem = data, self._parse(data), None
                log.info("Read %d keys from %s.", len(self._keys), self._path)
        except CannotRun as error:
            if self.problem != str(error):
                log.warning("%s; going by the keys that were read last", error)
            self.problem = str(error)

    def _read(self) -> bytes:
        try:
            with self._path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            raise CannotRun(f"cannot read the keys in {self._path}: {error.strerror}") from None

    def _parse(self, data: bytes) -> tuple[Key, ...]:
        """No message quotes the file, which holds secrets."""
        if len(data) > MAX_BYTES:
            raise CannotRun(f"{self._path} is over {MAX_BYTES // 2**20} MiB")
        try:
            # This loader leaves every value as text, so that a key of digits keeps its zeros.
            keys = msgspec.convert(yaml.load(data, yaml.BaseLoader), _Content, strict=False).keys or ()
        except (yaml.YAMLError, RecursionError) as error:
            where = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
            raise CannotRun(f"{self._path} is not YAML{where}; put a value with * or : in quotes") from None
        except msgspec.ValidationError as error:
            raise CannotRun(f"{self._path} is no list of keys, each with a name and a key: {_cause(error)}") from None
        if unset := [key.name for key in keys if key.key.lower() in ("null", "~")]:
            raise CannotRun(f"in {self._path}, {unset[0]} has no key; give it one, or remove it")
        secrets = Counter(key.key for key in keys)
        if twice := [key.name for key in keys if secrets[key.key] > 1]:
            raise CannotRun(f"in {self._path}, {' and '.join(twice)} have the same key; give each its own")
        return keys


def _cause(error: msgspec.ValidationError) -> str:
    """Without the name of an unknown field, which after a slip such as `key:secret` is the secret."""
    where = re.search(r" - at `\$[\w.\[\]]*`\Z", text := str(error))
    if text.startswith("Object contains unknown field"):
        cause = f"there is a field other than {', '.join(Key.__struct_fields__)}, or no space after a colon"
        return cause + (where[0] if where else "")
    return 'put each key on a line of its own under "keys:"' if text.startswith("Invalid enum value") else text
