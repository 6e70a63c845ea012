"""Tells that a deployed submission is as the last pass left it, so that it need not be decided again.

What a stage reads of the world for a deployed submission must be in `grounds`, or rule it out.
"""

from collections.abc import Mapping

from reconciler.core.rollout.draft import Case, Draft, Outcome

# By submission, all that went into the decision that it needs nothing.
Settled = Mapping[str, object]


def busy_with(draft: Draft) -> set[str]:
    """The ids, service names and artifact keys that have a task, a job or a refusal."""
    world = draft.world
    busy = {key.split("/")[1] for key in world.tasks} | world.refusals.keys()
    return busy | {key.partition("-")[0] for key in (*world.jobs, *world.refusals)}


def grounds(draft: Draft, case: Case, busy: set[str]) -> object | None:
    """None unless it is deployed, well, and has nothing under way."""
    id, desired, world = case.id, draft.desired, draft.world
    if not (case.promotion and case.record and case.record.status == "deployed" and id in desired.submissions):
        return None
    plan, trouble = case.promotion.plan, case.memory.trouble
    probe = world.probes.get(plan.name)
    if not busy.isdisjoint((id, plan.name, plan.artifact)) or (trouble and trouble.open) or (probe and probe.failures):
        return None
    asked = (desired.settings, draft.planner, desired.submissions[id], desired.versions[id], desired.source_commits[id])
    live = (world.addresses.get(id), draft.workloads_of[id], world.artifacts.get(plan.artifact))
    return *asked, *live, draft.scorer, case.record, case.memory


def is_at_rest(draft: Draft, case: Case, outcome: Outcome) -> bool:
    """Whether `keep` keeps all that deciding it did, and the passing of time will change nothing."""
    if outcome.status != "deployed" or outcome.wait or case.publish_error or case.profile_note or case.plan is None:
        return False
    return case.is_promoted(case.plan) and draft.workloads_of[case.id].keys() == {case.plan.name}


def keep(draft: Draft, case: Case) -> None:
    assert case.promotion is not None
    draft.keep_services.add(case.promotion.plan.name)
    draft.keep_artifacts.update((case.promotion.plan.artifact, case.promotion.previous_artifact))
