"""A repository's address, which may hold a credential that must never be shown."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

# People paste passwords unescaped. A password may hold a slash, unless the text before the slash reads as a port.
_CREDENTIAL = re.compile(r"(?<=://)([^/:\[]*:(?!\d*/).*|[^/]*)@", re.DOTALL)
_QUOTED_CREDENTIAL = re.compile(r"(?<=://)[^/\s]+@")


@dataclass(frozen=True)
class Remote:
    """A repository's URL or absolute path. `str()` gives it without the credential."""

    url: str = field(repr=False)

    @staticmethod
    def parse(text: str, start: Path) -> "Remote":
        """Parses a URL, or a path relative to `start`. As in git, a colon before the first slash makes it a URL."""
        if text.startswith("file://"):
            text = unquote(text.removeprefix("file://").removeprefix("localhost"))
        if re.match(r"[^/]+:", text):
            return Remote(_CREDENTIAL.sub(lambda found: quote(found[1], safe=":%") + "@", text, count=1))
        # Path.expanduser would raise for `~name` if there is no such user.
        return Remote(str((start / os.path.expanduser(text)).resolve()))  # noqa: PTH111

    @property
    def path(self) -> Path | None:
        return Path(self.url) if self.url.startswith("/") else None

    @property
    def has_credential(self) -> bool:
        return str(self) != self.url

    def __str__(self) -> str:
        """The address without its credential. An SSH user stays: it is no secret, and the address needs it."""
        if re.match(r"ssh://[^:/@]+@", self.url):
            return self.url
        return _CREDENTIAL.sub("", self.url, count=1)


def redact(text: str) -> str:
    """Removes the credential from any URL in git's output."""
    return _QUOTED_CREDENTIAL.sub("", text)
