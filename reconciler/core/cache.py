"""Remembers the steps of submissions that are at rest, so that a pass over a converged fleet is cheap.

A step is reused while its subject, the artifacts that it names and a few fleet-wide inputs stay equal. So whatever a
stage reads for a submission at rest must be among those. The simulation compares cached with uncached decisions.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reconciler.core.rollout.peers import scorer
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.artifact import Manifest
from reconciler.core.types.conditions import Published, Resolved, Serving, Stopped
from reconciler.core.types.refs import ArtifactRef, Awake, OperationRef
from reconciler.core.types.step import Step


@dataclass(frozen=True)
class CachedStep:
    """A step, and what it was worked out from. `manifests` has what the store held for each artifact that it names."""

    subject: Subject
    manifests: tuple[tuple[str, Manifest | None], ...]
    step: Step


@dataclass(frozen=True)
class StepCache:
    """The cached steps by submission, and the fleet-wide inputs that all of them depend on."""

    shared: object = None
    steps: Mapping[str, CachedStep] = field(default_factory=dict)

    @staticmethod
    def of(snapshot: Snapshot, kept: Mapping[str, CachedStep], new: Iterable[tuple[Subject, Step]]) -> "StepCache":
        """The cache for the next pass. `new` are the steps of this pass that changed no stored status."""
        added = {subject.id: _cached(snapshot, subject, step) for subject, step in new if _is_at_rest(subject, step)}
        return StepCache(_shared(snapshot), {**kept, **added})

    def still_valid(self, snapshot: Snapshot, subjects: Iterable[Subject]) -> dict[str, CachedStep]:
        if self.shared != _shared(snapshot):
            return {}
        artifacts = snapshot.world.artifacts
        return {
            subject.id: cached
            for subject in subjects
            if (cached := self.steps.get(subject.id)) and cached.subject == subject
            if all((found := artifacts.get(key)) is manifest or found == manifest for key, manifest in cached.manifests)
        }


def _shared(snapshot: Snapshot) -> object:
    world = snapshot.world
    return snapshot.settings, snapshot.planner, snapshot.gates, scorer(snapshot), world.apply_errors, world.unreadable


def _is_at_rest(subject: Subject, step: Step) -> bool:
    """Whether the submission is where its file wants it, and the passing of time will change nothing."""
    if step.actions or step.claims or step.wait or any(isinstance(ref, OperationRef | Awake) for ref in step.needs):
        return False
    incident, published = subject.state.incident, step.get(Published)
    if (incident and incident.open) or (published and published.error) or subject.state.held_artifacts:
        return False
    return step.ready is not None and isinstance(step.ready.rollout, Serving | Stopped)


def _cached(snapshot: Snapshot, subject: Subject, step: Step) -> CachedStep:
    keys = {ref.key for ref in step.needs if isinstance(ref, ArtifactRef)}
    keys.update(key for each in step.all(Resolved) for key in (each.artifact, each.base_artifact) if key)
    return CachedStep(subject, tuple((key, snapshot.world.artifacts.get(key)) for key in keys), step)
