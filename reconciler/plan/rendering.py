"""The Kubernetes manifests of a fleet's files, worked out with no cluster."""

from dataclasses import replace
from pathlib import Path

from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner
from reconciler.core.digests import artifact_key
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import JobPlan, Pin, WorkloadPlan
from reconciler.faults import Fault
from reconciler.sizing.fit import candidates
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import StoreSettings
from reconciler.spec.submission import Submission


class Renderer:
    """`made_up` lists what a fleet that is set for a laptop lacks. For the ids in `guessed`, the sizes are a guess."""

    def __init__(self, fleet: Fleet, root: Path) -> None:
        assert fleet.settings is not None
        settings, made_up = fleet.settings, []
        if settings.name is None:
            settings = replace(settings, name="fleet")
            made_up.append(f"name: {settings.name}")
        if "://" not in (settings.store.url or ""):
            settings = replace(settings, store=StoreSettings("s3://models"))
            made_up.append(f"store.url: {settings.store.url}")
        self.made_up = " and ".join(made_up)
        self.planner = KubernetesPlanner(settings, fleet.templates)
        self.guessed: list[str] = []
        self._settings = settings
        self._root = root

    def plans(self, submission: Submission, model: Model | None = None) -> tuple[JobPlan, WorkloadPlan]:
        model = model or self._model(submission)
        key = artifact_key(model, submission.quantization, self._settings)
        job = self.planner.pack_job(model, submission.quantization, key)
        return job, self.planner.workload(submission, Pin(model, submission.revision, submission.redeploy), key)

    def _model(self, submission: Submission) -> Model:
        """A model that cannot be looked at gives default sizes, unless the number of its GPUs depends on it."""
        from reconciler import hub

        repo, revision = submission.model_repo, submission.revision
        folders = hub.locate_folders(self._root, self._settings.models.folders)
        try:
            return hub.resolve(repo, revision, folders)
        except Fault:
            if submission.serving.gpu_count is None and len(candidates(submission, self._settings)) > 1:
                raise
        self.guessed.append(submission.id)
        return Model(repo, hub.pin(repo, revision, folders), None, 0)
