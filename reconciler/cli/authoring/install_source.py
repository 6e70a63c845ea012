"""Finds the source, as an argument for pip, from which a CI workflow can install reconciler."""

import json
import re
import sys
from importlib.metadata import distribution

from reconciler.faults import CannotRun

# A pasted password may hold a slash or an @, and a later @ names the revision. The user of an SSH address is no secret.
_CREDENTIAL = re.compile(r"(?<=://)(?:[^/:\[]*:(?!\d*/)[^@]*(?:@[^/@]*)*|(?<!ssh://)[^/]*)@")
_SECRET_PARAMETER = re.compile(r"(?<=[?&])[^=&#]*(token|sig|key|secret|password|credential)[^=&#]*=[^&#]*&?", re.I)
_LOCAL = re.compile(r"(\w+\+)?file:|[/~\\]|\.\.|[A-Za-z]:[/\\]")


def own_source() -> str:
    """The source that this copy of reconciler was installed from, or an empty string if that is not recorded."""
    return recorded_source(distribution("reconciler").read_text("direct_url.json"))


def recorded_source(direct_url: str | None) -> str:
    """Derives the install source from pip's direct_url.json (PEP 610).

    An install from an index leaves no such record, and gives an empty string: on a runner's index, the name may belong
    to someone else.
    """
    if not direct_url:
        return ""
    record = json.loads(direct_url)
    source = record["url"]
    if vcs := record.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    hashes = record.get("archive_info", {}).get("hashes", {})
    details = {"sha256": hashes.get("sha256"), "subdirectory": record.get("subdirectory")}
    fragment = "&".join(f"{name}={value}" for name, value in details.items() if value)
    return checked_source(f"{source}#{fragment}" if fragment else source)


def checked_source(text: str) -> str:
    """Validates an install source and strips any credential from it, since it will be committed."""
    text = text.strip()
    if not text or not text.isprintable() or "${{" in text:
        raise CannotRun("--install-source must be one line that pip can install from, with no ${{ in it")
    public = _CREDENTIAL.sub("", text, count=1)
    if _SECRET_PARAMETER.search(public):
        public = re.sub(r"[?&](?=#|$)", "", _SECRET_PARAMETER.sub("", public))
    if public != text:
        print("warning: the install source's credential is left out; give the runner its own", file=sys.stderr)
    return public


def obstacle(source: str) -> str | None:
    """Why a GitHub runner could not install from `source`, or None if it could."""
    if not source:
        return "this copy does not record where it was installed from"
    if _LOCAL.match(source):
        return f"{source} is a path on this machine, which GitHub's runners cannot reach"
    return None
