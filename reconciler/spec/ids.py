"""Names: deriving them from the paths of a fleet's files, and generating the next id for a model."""

import hashlib
import re
from collections.abc import Collection, Iterable
from urllib.parse import quote

from reconciler.spec.defaults import RESERVED_ID
from reconciler.spec.fleet import EVALS_FOLDER, ROUTES_FOLDER, SUBMISSIONS_FOLDER
from reconciler.spec.route import route_id

_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_FILE_NAME = re.compile(r"([^.].*)\.ya?ml", re.IGNORECASE | re.DOTALL)
_SET_NAME = re.compile(r"([^.].*)\.(jsonl|csv)", re.IGNORECASE | re.DOTALL)
_GENERATED_LENGTH = 32


def is_valid_id(text: str) -> bool:
    return bool(_ID.fullmatch(text)) and text != RESERVED_ID


def natural_key(id: str) -> list[str | int]:
    """A sort key that compares runs of digits as numbers, so that `v2` comes before `v10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", id))]


def submission_id(path: str) -> str | None:
    """The id of the submission at `path`, or None if the path is not a submission file.

    The id is escaped, so even an invalid one is safe to use as a file name.
    """
    return _stem(path, SUBMISSIONS_FOLDER, _FILE_NAME)


def route_name(path: str) -> str | None:
    """The name of the route at `path`, escaped like an id, or None if the path is not a route's file."""
    return _stem(path, ROUTES_FOLDER, _FILE_NAME)


def set_name(path: str) -> str | None:
    """The name of the set of cases at `path`, or None if the path is not such a file."""
    return _stem(path, EVALS_FOLDER, _SET_NAME) if path.count("/") == 1 else None


def ids_of(paths: Collection[str]) -> set[str]:
    """The ids of the submissions and of the routes among a fleet's files."""
    return {*filter(None, map(submission_id, paths)), *map(route_id, filter(None, map(route_name, paths)))}


def _stem(path: str, folder: str, pattern: re.Pattern[str]) -> str | None:
    if not path.startswith(f"{folder}/") or not (name := pattern.fullmatch(path.rpartition("/")[2])):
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
