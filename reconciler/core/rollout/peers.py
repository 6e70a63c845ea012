"""What one submission needs of another: its reward model, its baseline, and the fleet's safety scorer."""

from collections import defaultdict
from collections.abc import Mapping

from reconciler.core.budget import OVER_BUDGET
from reconciler.core.rollout.draft import Draft, Outcome
from reconciler.core.types.world import Promotion
from reconciler.spec.submission import Submission


def users_of_reward_models(promotions: Mapping[str, Promotion]) -> dict[str, list[str]]:
    """By reward model, those that take traffic and rely on it."""
    users: defaultdict[str, list[str]] = defaultdict(list)
    for id, promotion in sorted(promotions.items()):
        if (reward := promotion.submission.reward_model) and reward in promotions:
            users[reward].append(id)
    return dict(users)


def in_use(users: list[str]) -> Outcome:
    named = ", ".join(users[:5]) + ", ..." * (len(users) > 5)
    return Outcome("deployed", None, "InUse", f"It is to be taken down, but is the reward model of {named}.")


def await_peers(draft: Draft, submission: Submission) -> Outcome | None:
    """It asks for no further pass: the peer's own progress brings one, and nothing else could help."""
    if (reward := submission.reward_model) and not draft.peer(reward, "classify"):
        return _waiting("WaitingForRewardModel", "its reward model", reward, draft)
    if submission.gates.safety.min_score is not None and not draft.scorer:
        return _waiting("WaitingForScorer", "the safety scorer", draft.desired.settings.safety.scorer, draft)
    baseline = submission.gates.fidelity.baseline
    if (
        baseline
        and baseline not in draft.promotions
        and _is_coming(draft, baseline)
        and not _circles(draft, submission)
    ):
        return _waiting("WaitingForBaseline", "its baseline", baseline, draft)
    return None


def _waiting(reason: str, role: str, id: str | None, draft: Draft) -> Outcome:
    career = entry.state.career if (entry := draft.entries.get(id or "")) else None
    advice = " That is retired: raise its redeploy." if career and career.retired else ""
    return Outcome("pending", "deploy", reason, f"Waiting until {role}, {id}, is deployed.{advice}")


def _is_coming(draft: Draft, id: str) -> bool:
    submission, entry = draft.desired.submissions.get(id), draft.entries.get(id)
    if submission is None or submission.state != "active" or submission.suspend:
        return False
    unseen = entry is None or entry.state.version != draft.desired.versions[id]
    return unseen or (entry is not None and entry.record.status == "pending" and entry.record.reason != OVER_BUDGET)


def _circles(draft: Draft, submission: Submission) -> bool:
    seen, step = set(), draft.desired.submissions.get(submission.id)
    while step and step.id not in seen:
        seen.add(step.id)
        step = draft.desired.submissions.get(step.gates.fidelity.baseline or "")
    return step is not None and step.id == submission.id
