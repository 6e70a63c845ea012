"""A repository's address, which may hold a credential that nothing may show."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

# People paste passwords unescaped. One may hold a slash, unless what precedes that reads as a port.
_CREDENTIAL = re.compile(r"(?<=://)([^/:\[]*:(?!\d*/).*|[^/]*)@", re.DOTALL)
_QUOTED_CREDENTIAL = re.compile(r"(?<=://)[^/\s]+@")


@dataclass(frozen=True)
class Remote:
    url: str = field(repr=False)

    @staticmethod
    def parse(text: str, start: Path) -> "Remote":
        """Git's own rule: it is a URL if a colon comes before the first slash."""
        if text.startswith("file://"):
            text = unquote(text.removeprefix("file://").removeprefix("localhost"))
        if re.match(r"[^/]+:", text):
            return Remote(_CREDENTIAL.sub(lambda found: quote(found[1], safe=":%") + "@", text, count=1))
        # Path.expanduser raises for a name that is no user's.
        return Remote(str((start / os.path.expanduser(text)).resolve()))  # noqa: PTH111

    @property
    def path(self) -> Path | None:
        return Path(self.url) if self.url.startswith("/") else None

    @property
    def has_credential(self) -> bool:
        return str(self) != self.url

    def __str__(self) -> str:
        """The user of an SSH address is no secret, and the address is of no use without it."""
        if re.match(r"ssh://[^:/@]+@", self.url):
            return self.url
        return _CREDENTIAL.sub("", self.url, count=1)


def redact(text: str) -> str:
    """What git printed, less the credential of any URL in it."""
    return _QUOTED_CREDENTIAL.sub("", text)
