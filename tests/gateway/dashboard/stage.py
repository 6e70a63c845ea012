"""A site whose records and votes are written by hand too."""

from contextlib import closing
from dataclasses import replace
from uuid import uuid4

from reconciler.arena.access import Arena
from reconciler.arena.votes import Vote
from reconciler.core.arena.tracking import revision_of
from reconciler.core.types.record import Record
from reconciler.core.types.state import ArenaState, ControllerState, StoredStatus
from tests.gateway.site import FORMATTED, Site, promotion_of

REASONS = {"deployed": "Deployed", "inactive": "Inactive", "torndown": "TornDown"}


def entry_of(id, status="deployed", gpus=None, since=0.0, **fields):
    """One that is deployed has the promotion that `Site.promote` gives it with a formatter, on `gpus` by kind."""
    fields = {"stage": None, "reason": REASONS.get(status), "message": "", "gpu_counts": gpus or {}} | fields
    fields = {"timestamp": "2026-01-02T03:04:05Z", "model_repo": "acme/tiny", "source_commit": ""} | fields
    memory = ControllerState(since=since)
    if status == "deployed":
        promotion = promotion_of(id, id, **FORMATTED)
        plan = replace(promotion.plan, gpus=sum(fields["gpu_counts"].values()), gpu_counts=fields["gpu_counts"])
        revision = revision_of(promotion, None)
        memory = ControllerState(
            promotion=replace(promotion, plan=plan), arena=ArenaState(revision, "", revision, 0, 1.0)
        )
    return StoredStatus(Record(submission_id=id, status=status, **fields), memory)


class Stage(Site):
    def __init__(self, folder, settings="name: test\n"):
        super().__init__(folder)
        (self.fleet / "submissions/new.yaml").unlink()
        self.commit({"reconciler.yaml": settings})

    def submit(self, *ids, subject="Add models"):
        for id in ids:
            (self.fleet / f"submissions/{id}.yaml").write_text("model_repo: acme/tiny\n")
        self._git("add", "--all")
        self._git("-c", "user.name=Ada", "-c", "user.email=ada@localhost", "commit", "--no-gpg-sign", "-qm", subject)

    def record(self, *entries):
        """As caused by the latest commit."""
        with closing(self.home.open_repository(None)) as repository:
            repository.fetch()
            caused = (replace(each, record=replace(each.record, source_commit=repository.tip)) for each in entries)
            repository.record({entry.record.submission_id: entry for entry in caused})

    def vote(self, wins):
        """`wins` says how often the first of a pair beat the second."""
        with (
            closing(self.home.open_repository(None)) as repository,
            closing(Arena(self.home.path, self.home.locate)) as arena,
        ):
            repository.fetch()
            with arena.database(repository.settings) as database:
                pairs = (pair for pair, count in wins.items() for _ in range(count))
                database.add_votes([Vote(uuid4().hex, (winner, ""), (loser, "")) for winner, loser in pairs])
