"""`validate --online`: reports what the loop would find when it resolves each submission's model."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from reconciler import hub
from reconciler.core.rollout.suitability import objections
from reconciler.core.types.artifact import Model
from reconciler.faults import Outage, Terminal
from reconciler.hub.soundness.tokenizer import read_vocabulary
from reconciler.review.conversations import Prompting, has_other_template, read_prompting
from reconciler.spec.fleet import File, Finding, Fleet, printable
from reconciler.spec.loading.loader import place
from reconciler.spec.loading.review import active
from reconciler.spec.loading.rules import Violation
from reconciler.spec.loading.wording import Field
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission


class _Name(NamedTuple):
    repo: str
    revision: str | None
    base_repo: str | None
    base_revision: str | None


@dataclass(frozen=True)
class _Inspected:
    """What a model's headers and small files show, whichever submission names it."""

    model: Model
    warnings: tuple[str, ...]
    prompting: Prompting
    has_other_template: bool = False


@dataclass
class ModelCheck:
    """A check that looks up the model of each `wanted` submission and tests the submission against it.

    An outage is not blamed on any file: it is stored in `outage`, and no more lookups are made.
    """

    root: Path
    wanted: Callable[[Fleet, str], bool] = lambda fleet, id: True
    base: Settings | None = None
    outage: Outage | None = field(default=None, init=False)
    _bases: dict[Model, _Inspected] = field(default_factory=dict, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __call__(self, fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[Finding]:
        if (settings := fleet.settings) is None:
            return
        asked = [(fleet.submissions[id], file) for id, file in active(fleet, chosen) if self.wanted(fleet, id)]
        folders = hub.locate_folders(self.root, settings.models.folders)
        names = list(dict.fromkeys(_name(submission) for submission, _ in asked))
        with ThreadPoolExecutor(4) as pool:
            found = dict(zip(names, pool.map(lambda name: self._resolve(name, folders), names), strict=True))
        for submission, file in asked:
            match found[_name(submission)]:
                case Terminal() as fault:
                    yield from place([Violation(_blamed(fault), printable(fault.message))], file)
                case _Inspected() as inspected:
                    yield from place(self._violations(submission, inspected, settings), file)

    def _violations(self, submission: Submission, inspected: _Inspected, settings: Settings) -> list[Violation]:
        model, warnings = inspected.model, list(inspected.warnings)
        if inspected.has_other_template and submission.formatter is None:
            warnings.append(
                f"{model.repo} has a chat template of its own, and that of its base {model.whole.repo} is used. "
                "If it was trained with its own, give this submission a formatter that writes the same prompt."
            )
        violations = [Violation((("model_repo",),), printable(each), "warning") for each in warnings]
        violations += objections(submission, model, settings)
        violations += inspected.prompting.violations(submission, model.whole)
        if self.base and not any(violation.severity == "error" for violation in violations):
            models = replace(settings.models, allow=self.base.models.allow)
            limited = objections(submission, model, replace(settings, limits=self.base.limits, models=models))
            violations += (violation.of_base() for violation in limited if violation.severity == "error")
        return violations

    def _resolve(self, name: _Name, folders: list[hub.Folder]) -> _Inspected | Terminal | None:
        try:
            if self.outage:
                return None
            # Only the loop needs a folder's digest, which would take reading its weights.
            served = hub.open_served(
                name.repo, name.revision, folders, name.base_repo, name.base_revision, hashed=False
            )
            if served.adapter is None:
                return _inspect(served.whole)
            return self._inspect_adapter(name, served, served.adapter)
        except Terminal as fault:
            return fault
        except Outage as outage:
            self.outage = outage
            return None

    def _inspect_adapter(self, name: _Name, served: hub.Served, adapter: hub.Checkpoint) -> _Inspected:
        with self._lock:
            if (base := self._bases.get(served.whole.model)) is None:
                base = self._bases[served.whole.model] = _inspect(served.whole)
        warnings, trained_on = base.warnings, adapter.contents.config.get("revision")
        if trained_on and trained_on != base.model.commit and not (name.base_repo or name.base_revision):
            warnings += (
                f"{name.repo} was trained on revision {str(trained_on)[:100]} of {base.model.repo}, "
                "and the default branch is used. Set base_revision.",
            )
        return _Inspected(served.model, warnings, base.prompting, has_other_template(adapter, base.prompting))


def _name(submission: Submission) -> _Name:
    return _Name(submission.model_repo, submission.revision, submission.base_repo, submission.base_revision)


def _inspect(checkpoint: hub.Checkpoint) -> _Inspected:
    model, vocabulary = checkpoint.model, read_vocabulary(checkpoint)
    warnings = (*checkpoint.contents.warnings, *vocabulary.warnings)
    if model.shape and model.shape.task == "embed" and not checkpoint.contents.pooling:
        default = "vLLM will take an encoder's first token, or a decoder's last"
        warnings += (f"{model.repo} names no pooling, so {default}. Save it with sentence-transformers.",)
    return _Inspected(model, warnings, read_prompting(checkpoint, vocabulary))


def _blamed(fault: Terminal) -> tuple[Field, ...]:
    is_of_version = fault.reason in ("RevisionNotFound", "ModelChanged")
    if isinstance(fault, hub.BaseFault):
        return (("base_revision",),) if is_of_version else (("base_repo",), ("base_revision",))
    return (("revision" if is_of_version else "model_repo",),)
