"""From the command line to the fleet that it means."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from reconciler.cli.context import Context
from reconciler.controller.state_directory import StateDirectory
from reconciler.git.clone.worktree import Checkout
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository


def find_state_dir(context: Context, repo: str | None) -> StateDirectory:
    remote = Remote.parse(repo, context.directory) if repo else Remote(str(Checkout.find(context.directory).root))
    return StateDirectory.of(remote, context.directory, context.state_dir)


def find_last_state_dir(context: Context, repo: str | None) -> StateDirectory:
    """For commands that follow a `sync`: a state folder that is named says which repository it was for."""
    return find_state_dir(
        context, repo or (StateDirectory.last_source(context.state_dir) if context.state_dir else None)
    )


@contextmanager
def read_fleet(
    context: Context, repo: str | None, branch: str | None, *, to_keep: bool = False
) -> Iterator[tuple[StateDirectory, Repository]]:
    """In a clone that no loop has run on, the records are those of its origin.

    If that has none either, what is `to_keep` belongs with the clone, which is what a plain `sync` will run.
    """
    home = find_last_state_dir(context, repo)
    with closing(home.open_repository(branch)) as repository:
        repository.fetch()
        clone = home.remote.path if not repo and not repository.status.commit else None
        origin = Checkout.find(clone).origin if clone else None
        if clone is None or origin is None:
            yield home, repository
            return
        with read_fleet(Context(clone, context.state_dir), origin, branch) as found:
            yield (home, repository) if to_keep and not found[1].status.commit else found
