"""Renders the prompt that a submission in the work tree would get, without a server."""

import asyncio
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler import hub
from reconciler.faults import CannotRun
from reconciler.git.clone.worktree import top_folder
from reconciler.prompts.body import Chat, Turn
from reconciler.prompts.chat_template import read_chat_template
from reconciler.prompts.reshaping import shapes
from reconciler.prompts.truncation import DoesNotFit, fit_chat, fit_prompt
from reconciler.spec.loading.folder import is_fleet, read_folder
from reconciler.spec.loading.loader import load_fleet
from reconciler.spec.loading.wording import quoted, suggestion
from reconciler.spec.submission import Submission

if TYPE_CHECKING:
    from reconciler.prompts.tokenizer import Tokenizer

_MAX_FILE_BYTES = 2**27


def preview(directory: Path, id: str, chat: Chat) -> str:
    root = directory if not directory.is_dir() or is_fleet(directory) else top_folder(directory) or directory
    fleet = load_fleet(read_folder(root))
    if fleet.settings is None or id in fleet.broken:
        raise CannotRun("\n".join(["mend this first:", *map(str, fleet.broken.get(id) or fleet.findings)]))
    if (submission := fleet.submissions.get(id)) is None:
        raise CannotRun(f"the fleet has no submission {quoted(id)}{suggestion(id, fleet.submissions.keys())}")
    folders = hub.locate_folders(root, fleet.settings.models.folders)
    try:
        return asyncio.run(_prompt(submission, folders, chat))
    except (DoesNotFit, ValueError) as error:
        raise CannotRun(f"{id}: {error}") from None


async def _prompt(submission: Submission, folders: list[hub.Folder], chat: Chat) -> str:
    """Renders the prompt. The model is opened only if needed, so a short chat with a formatter works offline."""

    @cache
    def model() -> hub.Checkpoint:
        base = submission.base_repo, submission.base_revision
        return hub.open_served(submission.model_repo, submission.revision, folders, *base, hashed=False).whole

    def read(name: str) -> bytes:
        return model().source.read(name, _MAX_FILE_BYTES) if name in model().source.names else b""

    @cache
    def tokenizer() -> "Tokenizer":
        from reconciler.prompts.tokenizer import TOKENIZER_FILE, Tokenizer

        if data := read(TOKENIZER_FILE):
            return Tokenizer(data)
        raise ValueError(f"the model has no {TOKENIZER_FILE}, so only its server can count this conversation's tokens")

    limit = submission.generation_params.max_input_tokens
    if formatter := submission.formatter:
        return await fit_prompt(chat.conversation(), formatter, limit, lambda t: tokenizer().count(t))
    if (template := read_chat_template(model().source.names, read)) is None:
        raise ValueError("the model has no chat template; give the submission a formatter")

    def render(turns: list[Turn]) -> str:
        """Renders the first shape that the template takes, as the gateway would send it."""
        refusals = []
        for shape in shapes(turns):
            try:
                return template.render(shape, **submission.generation_params.chat_template_kwargs)
            except ValueError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    async def count(turns: list[Turn]) -> int:
        return tokenizer().size(render(turns), add_special_tokens=False)

    return render(await fit_chat(chat, limit, count))
