"""`validate --online`: reports what the loop would find when it resolves each submission's model."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from reconciler import hub
from reconciler.core.rollout.suitability import objections
from reconciler.core.types.artifact import Model
from reconciler.faults import Outage, Terminal
from reconciler.hub.soundness.tokenizer import read_vocabulary
from reconciler.review.conversations import Prompting, read_prompting
from reconciler.spec.fleet import File, Finding, Fleet, printable
from reconciler.spec.loading.loader import place
from reconciler.spec.loading.review import active
from reconciler.spec.loading.rules import Violation
from reconciler.spec.settings import Settings

_Name = tuple[str, str | None]


@dataclass(frozen=True)
class _Inspected:
    """What a model's headers and small files show, whichever submission names it."""

    model: Model
    warnings: tuple[str, ...]
    prompting: Prompting


@dataclass
class ModelCheck:
    """A check that looks up the model of each `wanted` submission and tests the submission against it.

    An outage is not blamed on any file: it is stored in `outage`, and no more lookups are made.
    """

    root: Path
    wanted: Callable[[Fleet, str], bool] = lambda fleet, id: True
    base: Settings | None = None
    outage: Outage | None = field(default=None, init=False)

    def __call__(self, fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[Finding]:
        if (settings := fleet.settings) is None:
            return
        asked = [(fleet.submissions[id], file) for id, file in active(fleet, chosen) if self.wanted(fleet, id)]
        folders = hub.locate_folders(self.root, settings.models.folders)
        names = list(dict.fromkeys((submission.model_repo, submission.revision) for submission, _ in asked))
        with ThreadPoolExecutor(4) as pool:
            found = dict(zip(names, pool.map(lambda name: self._resolve(name, folders), names), strict=True))
        for submission, file in asked:
            match found[submission.model_repo, submission.revision]:
                case Terminal() as fault:
                    blamed = "revision" if fault.reason in ("RevisionNotFound", "ModelChanged") else "model_repo"
                    yield from place([Violation(((blamed,),), printable(fault.message))], file)
                case _Inspected(model, warnings, prompting):
                    violations = [Violation((("model_repo",),), printable(each), "warning") for each in warnings]
                    violations += (*objections(submission, model, settings), *prompting.violations(submission, model))
                    if self.base and not any(violation.severity == "error" for violation in violations):
                        limited = objections(submission, model, replace(settings, limits=self.base.limits))
                        violations += (violation.of_base() for violation in limited if violation.severity == "error")
                    yield from place(violations, file)

    def _resolve(self, name: _Name, folders: list[hub.Folder]) -> _Inspected | Terminal | None:
        try:
            if self.outage:
                return None
            # Only the loop needs a folder's digest, which would take reading its weights.
            checkpoint = hub.open_model(*name, folders, hashed=False)
            vocabulary = read_vocabulary(checkpoint)
            warnings = (*checkpoint.contents.warnings, *vocabulary.warnings)
            if checkpoint.model.shape and checkpoint.model.shape.task == "embed" and not checkpoint.contents.pooling:
                default = "vLLM will take an encoder's first token, or a decoder's last"
                warnings += (f"{name[0]} names no pooling, so {default}. Save it with sentence-transformers.",)
            return _Inspected(checkpoint.model, warnings, read_prompting(checkpoint, vocabulary))
        except Terminal as fault:
            return fault
        except Outage as outage:
            self.outage = outage
            return None
