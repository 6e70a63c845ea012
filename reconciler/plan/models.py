"""The models that a forecast goes by: pins first, then the Hub, and a placeholder where neither can tell."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

from reconciler import hub
from reconciler.core.sharing.servers import RANKS
from reconciler.core.types.artifact import Model
from reconciler.core.types.state import StoredStatus
from reconciler.faults import Failure, Fault
from reconciler.spec.submission import Submission

HUB_THREADS = 8
MAX_HUB_OUTAGES = 3
# Whoever plans may lack the loop's token or its model folders, so these are no verdict on the file.
_MAY_BE_PRIVATE = ("ModelNotFound", "ModelGated", "FileUnavailable")
_Name = tuple[str, str | None, str | None, str | None]


class Models:
    """Stands in for the resolve stage."""

    def __init__(self, entries: Mapping[str, StoredStatus], folders: list[hub.Folder]) -> None:
        self._entries, self._folders = entries, folders
        self._answers: dict[_Name, Model | Failure] = {}
        self._outages: list[Failure] = []
        self._asked_for: set[str] = set()
        self.unknown: dict[str, str] = {}

    def ask(self, submissions: Iterable[Submission]) -> None:
        unpinned = [each for each in submissions if not self._pinned(each)]
        names = list(set(map(_name, unpinned)) - self._answers.keys())
        with ThreadPoolExecutor(HUB_THREADS) as pool:
            self._answers |= zip(names, pool.map(self._resolve, names), strict=True)
        for each in unpinned:
            self._asked_for.add(each.id)
            found = self._answers[_name(each)]
            if isinstance(found, Failure) and not _is_verdict(found):
                self.unknown[each.id] = found.message

    def asked(self, submission: Submission) -> Model | Failure:
        self.ask([submission])
        return self.known(submission)

    def known(self, submission: Submission) -> Model | Failure:
        """With no request: the pin, or an answer that any submission got, or a placeholder."""
        repo, revision, base_repo, base_revision = name = _name(submission)
        found = self._pinned(submission) or self._answers.get(name)
        if isinstance(found, Model):
            return found
        if found and submission.id in self._asked_for and _is_verdict(found):
            return found
        if submission.serving.share and name in self._shared:
            return self._shared[name]
        model = _placeholder(repo, revision)
        return replace(model, rank=RANKS[0], base=_placeholder(base_repo, base_revision)) if base_repo else model

    def whole_repo(self, submission: Submission) -> str:
        """The repo that the submission's server loads, as far as that is known with no request."""
        model = self.known(submission)
        return model.whole.repo if isinstance(model, Model) else submission.model_repo

    @cached_property
    def _shared(self) -> Mapping[_Name, Model]:
        """The models that run on shared workloads. One is a better guess than a placeholder for a file that joins."""
        promotions = (entry.state.promotion for entry in self._entries.values())
        return {_name(each.submission): each.plan.pin.model for each in promotions if each and each.plan.sharing}

    def _pinned(self, submission: Submission) -> Model | None:
        entry = self._entries.get(submission.id)
        pins = (entry.state.pin, entry.state.previous_pin) if entry else ()
        return next((pin.model for pin in pins if pin and pin.belongs_to(submission)), None)

    def _resolve(self, name: _Name) -> Model | Failure:
        if len(self._outages) >= MAX_HUB_OUTAGES:
            return self._outages[-1]
        try:
            return hub.resolve(*name[:2], self._folders, *name[2:])
        except Fault as fault:
            if fault.kind == "outage" and fault.reason != "HubOffline":  # which is quick, and about one model
                self._outages.append(fault.failure)
            return fault.failure


def _name(submission: Submission) -> _Name:
    return submission.model_repo, submission.revision, submission.base_repo, submission.base_revision


def _placeholder(repo: str, revision: str | None) -> Model:
    if revision and re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", revision):
        return Model(repo, revision.lower(), None, 0)
    return Model(repo, "0" * 24 + hashlib.sha256(ascii((repo, revision)).encode()).hexdigest()[:16], None, 0)


def _is_verdict(failure: Failure) -> bool:
    return failure.kind == "terminal" and failure.reason not in _MAY_BE_PRIVATE
