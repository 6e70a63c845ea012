"""Tries a model's chat template on the ordinary shapes of conversation, and checks that a reply can end."""

from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.core.types.artifact import Model
from reconciler.hub import Checkpoint
from reconciler.hub.soundness.tokenizer import GENERATION_CONFIG, Vocabulary
from reconciler.prompts.chat_template import ChatTemplate, read_chat_template
from reconciler.spec.fleet import Severity, printable
from reconciler.spec.loading.rules import Violation
from reconciler.spec.submission import Submission

_MAX_FILE_BYTES = 2**26
_DIALOGUE = ("user", "assistant", "user")
# A template must take the first two. The gateway reshapes the others for one that refuses them.
_NEEDED = {"a single message": ("user",), "a dialogue": _DIALOGUE}
_USUAL = {
    "a system message": ("system", "user"),
    "a greeting first": ("assistant", "user"),
    "two user turns in a row": ("user", "user"),
}


@dataclass(frozen=True)
class Prompting:
    """What a model's chat template does. `turn_end` is the text that it puts after a reply, if that can be told.

    `template` is its source, if it works.
    """

    vocabulary: Vocabulary
    faults: tuple[tuple[Severity, str], ...] = ()
    turn_end: str | None = None
    template: str = ""

    def violations(self, submission: Submission, model: Model) -> Iterator[Violation]:
        if submission.task != "generate" or (model.shape and model.shape.task not in (None, "generate")):
            return
        if formatter := submission.formatter:
            end = formatter.bot_template.partition("{message}")[2]
            # A formatter of plain text leaves the end to stopping_words, and the stress gate notes if none comes.
            if any(token in end for token in self.vocabulary.added) and (problem := self._never_stops(end, submission)):
                yield Violation((("formatter", "bot_template"),), printable(f"bot_template {problem}"), "warning")
            return
        for severity, message in self.faults:
            yield Violation((("model_repo",),), printable(f"{model.repo}: {message}"), severity)
        if self.turn_end is not None and (problem := self._never_stops(self.turn_end, submission)):
            yield Violation((("model_repo",),), printable(f"the chat template of {model.repo} {problem}"), "warning")

    def _never_stops(self, end: str, submission: Submission) -> str | None:
        added, shown = self.vocabulary.added, end
        for special in self.vocabulary.special:
            shown = shown.replace(special, "")  # a stopping word cannot match what the reply's text leaves out
        words = submission.generation_params.stopping_words
        if not added or any(stop in end for stop in self.vocabulary.stops) or any(word in shown for word in words):
            return None
        effect = "so the model will talk on as the user"
        if (
            token := min((token for token in added if token.strip() and token in end), key=end.index, default=None)
        ) is None:
            return f"ends a turn with no end-of-sequence token, {effect}; add eos_token to it, or set stopping_words"
        fix = f"add {added[token]} to eos_token_id in the model's {GENERATION_CONFIG}"
        return f"ends a turn with {token}, which is no end-of-sequence token, {effect}; {fix}"


def read_prompting(checkpoint: Checkpoint, vocabulary: Vocabulary) -> Prompting:
    source, way_out = checkpoint.source, "mend it, or give this submission a formatter"
    try:
        template = _template_of(checkpoint)
    except ValueError as error:
        return Prompting(vocabulary, (("error", f"{error}; {way_out}"),))
    if template is None:
        # Mistral's own tokenizer has one built in, and a model with no sign of one is reported by `objections`.
        is_nameless = checkpoint.contents.has_chat_template and "tekken.json" not in source.names
        return Prompting(
            vocabulary, (("error", f"none of its chat templates is the default; {way_out}"),) * is_nameless
        )
    if not template.is_read_by_server:
        message = f"only a processor reads {template.file}, and it has none; save the template as chat_template.jinja"
        return Prompting(vocabulary, (("error", message),))
    for shape, roles in _NEEDED.items():
        if problem := _problem(template, roles):
            return Prompting(vocabulary, (("error", f"its chat template fails on {shape} ({problem}); {way_out}"),))
    refused = [f"{shape} ({problem})" for shape, roles in _USUAL.items() if (problem := _problem(template, roles))]
    faults: list[tuple[Severity, str]] = []
    if refused:
        effect = "the gateway reshapes what it refuses, and cannot restore what it drops"
        faults.append(("warning", f"its chat template does not take {', '.join(refused)}; {effect}"))
    return Prompting(vocabulary, tuple(faults), _turn_end(template), template.source.strip())


def has_other_template(adapter: Checkpoint, base: Prompting) -> bool:
    """Whether an adapter was saved with a chat template that is not its base's. A damaged one counts."""
    try:
        own = _template_of(adapter)
        return own is not None and own.source.strip() != base.template
    except ValueError:
        return True


def _template_of(checkpoint: Checkpoint) -> ChatTemplate | None:
    source = checkpoint.source
    return read_chat_template(source.names, lambda name: source.read(name, _MAX_FILE_BYTES))


def _text(number: int) -> str:
    return f"Sample text {number} of this chat"


def _render(template: ChatTemplate, roles: tuple[str, ...], **variables: object) -> str:
    """vLLM hands a template either text or a list of parts, whichever it is written for."""
    errors = []
    for wrap in (lambda text: text, lambda text: [{"type": "text", "text": text}]):
        try:
            prompt = template.render(
                [{"role": role, "content": wrap(_text(at))} for at, role in enumerate(roles)], **variables
            )
        except ValueError as error:
            errors.append(str(error).removeprefix("the model's chat template refuses this conversation: ")[:200])
            continue
        if not (lost := [role for at, role in enumerate(roles) if _text(at) not in prompt]):
            return prompt
        errors.append(f"it drops the {lost[0]}'s text")
    raise ValueError(errors[0])


def _problem(template: ChatTemplate, roles: tuple[str, ...]) -> str | None:
    try:
        _render(template, roles)
    except ValueError as error:
        return str(error)
    return None


def _turn_end(template: ChatTemplate) -> str:
    """What follows an earlier reply, and then what follows the last one. Some templates tell them apart."""
    between = _render(template, _DIALOGUE).partition(_text(1))[2].partition(_text(2))[0]
    try:
        return between + _render(template, _DIALOGUE[:2], add_generation_prompt=False).partition(_text(1))[2]
    except ValueError:
        return between
