"""Finds the commit at which each route, and each submission with its defaults and its cases, last changed."""

import os
import re
from collections import defaultdict
from collections.abc import Set
from contextlib import closing

from reconciler.git.plumbing.log import changes
from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.source.branch import FLEET_PATHS, Source, Tree
from reconciler.spec.fleet import EVALS_FOLDER, ROUTES_FOLDER, SETTINGS_PATH
from reconciler.spec.ids import ids_of, route_name, set_name
from reconciler.spec.loading.loader import submission_id
from reconciler.spec.loading.references import REFERENCES
from reconciler.spec.loading.wording import dotted
from reconciler.spec.route import route_of
from reconciler.stored.v1.submission import version_of


def last_changes(mirror: Mirror, source: Source, tip: str, ids: Set[str]) -> dict[str, str]:
    """Maps each of `ids` to the commit that last changed that submission, or that touched that route's file."""
    routes = set(filter(route_of, ids))
    return _of_submissions(mirror, source, tip, ids - routes) | _of_routes(mirror, tip, routes)


def _of_submissions(mirror: Mirror, source: Source, tip: str, ids: Set[str]) -> dict[str, str]:
    """Undoes the first-parent commits one by one, until each submission has differed from what it is at `tip`."""
    found, pending = dict.fromkeys(ids, tip), set(ids)
    if not pending:
        return found
    fleet = source.fleet(tip)
    files: dict[str | None, Tree] = defaultdict(dict)  # what all depend on, such as the settings, is under None
    for path, blob in source.tree(tip).items():
        if not route_name(path):
            files[submission_id(path)][path] = blob
    # A submission is valid only while the submissions that it names have files. Any word in its file or in the settings
    # that is an id may be such a name.
    inherited = _words(source, {path: blob for path, blob in files[None].items() if not set_name(path)})
    named = {id: files.keys() & (_words(source, files[id]) | inherited) for id in ids & fleet.submissions.keys()}
    references = set(map(dotted, REFERENCES))
    dangling = {id for id, findings in fleet.broken.items() if any(f.field in references for f in findings)}

    with closing(changes(mirror, tip, *FLEET_PATHS, EVALS_FOLDER)) as log:
        for commit, before in log:
            for path, old in before.items():
                files[submission_id(path)].pop(path, None)
                files[submission_id(path)].update({path: old} if old else {})
            edited = {id for path in before if (id := submission_id(path))}
            naming = {id for id, targets in named.items() if not edited.isdisjoint(targets)}
            is_shared = SETTINGS_PATH in before or any(map(set_name, before))
            touched = set(pending) if is_shared else pending & (edited | naming | dangling)
            needed = {None, *touched, *(target for id in touched for target in named.get(id, ()))}
            if touched & fleet.broken.keys():  # a broken submission's findings may mention any other file
                needed = set(files)
            earlier = source.load({path: blob for id in needed for path, blob in files[id].items()})
            for id in touched:
                if version_of(earlier, id) != version_of(fleet, id):
                    found[id] = commit
                    pending.remove(id)
            if not pending:
                break
    return found


def _of_routes(mirror: Mirror, tip: str, ids: Set[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    if ids:
        with closing(changes(mirror, tip, ROUTES_FOLDER)) as log:
            for commit, before in log:
                found = dict.fromkeys(ids_of(before) & ids, commit) | found
                if len(found) == len(ids):
                    break
    return dict.fromkeys(ids, tip) | found


def _words(source: Source, tree: Tree) -> set[str]:
    text = b" ".join(file.data for file in source.files(tree))
    return set(re.findall(r"[\w-]+", os.fsdecode(text)))
