"""`validate --base`: checks a work tree as a change to a base branch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from reconciler.core.placement import PLACEMENT_FIELDS, Placement, refuse_merge_that_orphans
from reconciler.faults import Terminal
from reconciler.git.clone.base import Base
from reconciler.git.clone.snapshot import last_seen_status
from reconciler.spec.fleet import SETTINGS_PATH, File, Finding, Fleet, printable
from reconciler.spec.ids import route_name, set_name, submission_id
from reconciler.spec.loading.folder import read_folder
from reconciler.spec.loading.loader import load_fleet, load_settings, place
from reconciler.spec.loading.review import active
from reconciler.spec.loading.rules import Violation, limit_violations
from reconciler.spec.loading.wording import quoted
from reconciler.spec.settings import Settings


class Change:
    """The difference between a work tree and its base branch.

    `author` is an extra name for whoever makes the change, such as their login.
    """

    def __init__(self, root: Path, ref: str, author: str | None) -> None:
        self._base = Base.open(root, ref)
        self._before = load_fleet(self._base.files)
        self._paths = {id: file.path for file in self._base.files if (id := submission_id(file.path))}
        self._known = set(self._before.findings)
        self._untouched = {file.path for file in set(self._base.files).intersection(read_folder(root))}
        self._author = author
        self.settings = load_settings(self._base.current_settings)[0]

    def touches(self, fleet: Fleet, id: str) -> bool:
        """Whether the submission has changed, or a setting that its model is checked against."""
        old, new = (
            settings and (settings.kubernetes.gpus, settings.limits, settings.models.folders)
            for settings in (self._before.settings, fleet.settings)
        )
        # Only a lookup tells an adapter's base, which a narrower `models.allow` may refuse.
        was, now = (set(each.models.allow) if each else set() for each in (self._before.settings, fleet.settings))
        return old != new or not was <= now or self._differs(fleet, id)

    def check(self, fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[Finding]:
        """Finds what exceeds the base branch's limits or would stop the loop, and warns of edits to others' files."""
        for id, file in active(fleet, chosen):
            # A change that only raises a limit, for a submission that is waiting for it, passes.
            waited = id in self._before.broken and file.path in self._untouched
            if self.settings and self._differs(fleet, id) and not waited:
                violations = limit_violations(fleet.submissions[id], self.settings)
                yield from place((violation.of_base() for violation in violations), file)
        yield from self._of_others(fleet, chosen)
        if fleet.settings:
            yield from self._of_placement(fleet.settings, chosen.get(SETTINGS_PATH) or File(SETTINGS_PATH, b""))

    def excuse(self, finding: Finding) -> Finding | None:
        """Downgrades an error to a warning, or drops a warning, if the submission had it before and is untouched.

        An existing problem must not block a change that leaves that submission alone.
        """
        is_own_file = any(name(finding.path) for name in (submission_id, route_name, set_name))
        if not (finding in self._known and finding.path in self._untouched and is_own_file):
            return finding
        message = f"{finding.message} (so on the base branch too)"
        return replace(finding, severity="warning", message=message) if finding.severity == "error" else None

    def _differs(self, fleet: Fleet, id: str) -> bool:
        return self._before.submissions.get(id) != fleet.submissions.get(id)

    def _of_placement(self, settings: Settings, file: File) -> Iterator[Finding]:
        """Finds a change of the settings that would make the loop refuse the whole fleet."""
        before = self._before.settings
        if before and Placement.of(before) == Placement.of(settings):
            return
        status = last_seen_status(self._base.root, (before or settings).git.status_branch)
        try:
            refuse_merge_that_orphans(settings, self._before, status.placement, status.entries)
        except Terminal as refusal:
            changed = [name for name in PLACEMENT_FIELDS if f"{name} from " in refusal.message]
            message = printable(f"the loop would stop: {refusal.message}")
            yield from place([Violation(tuple(tuple(name.split(".")) for name in changed), message)], file)

    def _of_others(self, fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[Finding]:
        paths = {id: path for path in chosen if (id := submission_id(path))}
        gone = self._paths.keys() - fleet.submissions.keys() - fleet.broken.keys()
        edited = {id for id, path in paths.items() if id in self._paths and path not in self._untouched}
        if not (ids := {id for id in edited if self._differs(fleet, id)} | gone):
            return
        me = {name.casefold() for name in (*self._base.changers(), self._author or "") if name}
        me |= {name.partition("@")[0] for name in me}
        for id in sorted(ids):
            old, new = self._before.submissions.get(id), fleet.submissions.get(id)
            owner, creator = old and old.developer_uid, self._base.creator(self._paths[id])
            if me.isdisjoint(name.casefold() for name in (owner, *creator) if name):
                whose = f"belongs to {quoted(owner)}" if owner else f"was added by {quoted(''.join(creator[:1]))}"
                deed = (
                    "deletes it"
                    if id in gone
                    else "takes it over"
                    if new and new.developer_uid != owner
                    else "edits it"
                )
                message = f"{printable(id)} {whose}, and this change {deed}; ask them to review it"
                yield Finding(paths.get(id, self._paths[id]), 1, 1, "warning", "developer_uid", message)
