"""Submission ids: deriving an id from a file's path, and generating the next id for a model."""

import hashlib
import re
from collections.abc import Iterable
from urllib.parse import quote

from reconciler.spec.defaults import RESERVED_ID
from reconciler.spec.fleet import SUBMISSIONS_FOLDER

_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_FILE_NAME = re.compile(r"([^.].*)\.ya?ml", re.IGNORECASE | re.DOTALL)
_GENERATED_LENGTH = 32


def is_valid_id(text: str) -> bool:
    return bool(_ID.fullmatch(text)) and text != RESERVED_ID


def submission_id(path: str) -> str | None:
    """The id of the submission at `path`, or None if the path is not a submission file.

    The id is escaped, so even an invalid one is safe to use as a file name.
    """
    name = _FILE_NAME.fullmatch(path.rpartition("/")[2])
    if not name or not path.startswith(f"{SUBMISSIONS_FOLDER}/"):
        return None
    return quote(name[1], safe="", errors="surrogatepass")[:100]


def versioned_id(repo: str, version: int) -> str:
    """The generated id for a version of `repo`. A long name is cut and gets a hash, to tell similar repos apart."""
    # An id cannot start with a dash, though a repo may start with an underscore.
    slug = re.sub(r"[^a-z0-9]", "-", repo.lower()).lstrip("-") or "model"
    ending = f"_v{version}"
    if len(slug + ending) <= _GENERATED_LENGTH:
        return slug + ending
    ending = f"_{int(hashlib.sha256(repo.encode()).hexdigest(), 16) % 100_000}{ending}"
    return slug[: _GENERATED_LENGTH - len(ending)] + ending


def next_id(repo: str, taken: Iterable[str], of_repo: Iterable[str] = ()) -> str:
    """Generates the id of the next version of `repo`.

    The version is one above the highest among the `taken` ids that were generated for `repo` and all ids in `of_repo`.
    """
    made = (id for id in taken if id == versioned_id(repo, _version(id)))
    return versioned_id(repo, max(map(_version, (*made, *of_repo)), default=0) + 1)


def _version(id: str) -> int:
    ending = re.search(r"_v([0-9]{1,9})$", id)
    return int(ending[1]) if ending else 0
