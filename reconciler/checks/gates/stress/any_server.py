"""The stress gate against a server that we did not start: first finds out what it serves and what it accepts."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from reconciler.checks.client.classify import classify_request
from reconciler.checks.client.endpoint import split_http_url
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request, RequestError, excerpt
from reconciler.checks.gates.stress.judging import diagnose, lacks_chat_template
from reconciler.checks.gates.stress.rounds import failed_warm_up, stress
from reconciler.checks.gates.stress.traffic import Target, WarmUpFailed
from reconciler.checks.gates.stress.verdict import Verdict
from reconciler.checks.scenes import SCENES
from reconciler.faults import CannotRun, Outage
from reconciler.spec.defaults import build_submission, overlay
from reconciler.spec.submission import Submission

_NO_SUCH_ROUTE = (404, 405, 501)


@dataclass(frozen=True)
class _Model:
    id: str
    max_model_len: int | None = None
    context_length: int | None = None
    context_window: int | None = None


@dataclass(frozen=True)
class _Listing:
    data: list[_Model]


def check_server(
    url: str, values: Mapping[str, Any], *, model: str | None, api_key: str | None, progress: Callable[[str], None]
) -> Verdict:
    """Runs the stress gate against any server. `values` are a submission's valid `generation_params` and `gates`."""
    values = {"model_repo": "any/model", **values}
    submission = build_submission("check", values)
    with _connect(url, submission, api_key) as load:
        try:
            target = discover(load, model, values)
        except WarmUpFailed as failed:
            return failed_warm_up(failed.errors, load.url, submission)
        params = target.submission.generation_params
        route = "completions" if target.submission.formatter else "chat completions"
        asked = f"{route}, up to {params.max_input_tokens} tokens in and {params.max_output_tokens} out"
        if target.submission.task == "classify":
            asked = f"classify, {params.max_input_tokens} tokens in"
        progress(f"{excerpt(target.model)}: {asked}")
        return stress(load, target, progress)


def find_target(url: str, values: Mapping[str, Any], *, model: str | None, api_key: str | None) -> Target:
    """Connects to a server and discovers how to request completions from it. `values` are as for `check_server`."""
    values = {"model_repo": "any/model", **values}
    with _discovering(url, values, api_key) as load:
        return discover(load, model, values, classifiers=False)


def discover(load: LoadGenerator, model: str | None, values: Mapping[str, Any], *, classifiers: bool = True) -> Target:
    """Finds the model to request, its limits, and the route and fields that it accepts. Raises WarmUpFailed."""
    served = _served_models(load, required=not model)
    model = model or next(iter(served))
    context = served.get(model)
    if classifiers and _is_classifier(load, model):
        return _classifier_target(model, values, context)
    if context:
        values = overlay(values, {"generation_params": _limits_within(context, values)})
    return _negotiate(load, model, values, list(served))


def find_model(url: str, model: str | None) -> tuple[str, int | None]:
    """The name and context length of `model`, or else of the server's first model."""
    with _discovering(url, {"model_repo": "any/model"}, None) as load:
        served = _served_models(load, required=not model)
    model = model or next(iter(served))
    if served and model not in served:
        raise CannotRun(f"{load.url} has no model {model!r}. It has: {excerpt(', '.join(served))}")
    return model, served.get(model)


def only_model(url: str, api_key: str | None, option: str) -> str:
    """The one model of a server. If it has several, the error says to name one with `option`."""
    with _discovering(url, {"model_repo": "any/model"}, api_key) as load:
        first, *others = _served_models(load, required=True)
    if others:
        raise CannotRun(f"{load.url} has several models. Give {option} one of: {excerpt(', '.join([first, *others]))}")
    return first


@contextmanager
def _discovering(url: str, values: Mapping[str, Any], api_key: str | None) -> Iterator[LoadGenerator]:
    submission = build_submission("check", values)
    with _connect(url, submission, api_key) as load:
        try:
            yield load
        except WarmUpFailed as failed:
            failure = diagnose(failed.errors, f"A first request to {load.url} failed", load.url, submission)
            raise Outage(failure.reason, failure.message) from None


def _connect(url: str, submission: Submission, api_key: str | None) -> LoadGenerator:
    gate = submission.gates.stress
    return LoadGenerator(
        root_of(url),
        concurrency=gate.concurrency,
        timeout=gate.timeout_seconds,
        cancel=threading.Event(),
        api_key=api_key,
    )


def _is_classifier(load: LoadGenerator, model: str) -> bool:
    """Whether the server has `/classify` and no completions. An empty body tests for those and runs no model."""
    outcome = load.send(Request("/v1/completions", {}))
    if not (isinstance(outcome, RequestError) and outcome.status in _NO_SUCH_ROUTE):
        return False
    outcome = load.send(classify_request(model, ["Hello"]))
    return not (isinstance(outcome, RequestError) and outcome.status in (*_NO_SUCH_ROUTE, 401, 403))


def _classifier_target(model: str, values: Mapping[str, Any], context: int | None) -> Target:
    limit = build_submission("check", values).generation_params.max_input_tokens
    if context and limit > context:
        if "max_input_tokens" in values.get("generation_params", {}):
            raise CannotRun(f"{limit} tokens do not fit the server's context of {context}. Lower --max-input-tokens.")
        limit = context
    values = overlay(values, {"task": "classify", "generation_params": {"max_input_tokens": limit}})
    return Target(build_submission("check", values), model)


def root_of(url: str) -> str:
    """The URL of a server without the API route that a user may have pasted with it."""
    try:
        address = split_http_url(url.strip())
    except ValueError as error:
        raise CannotRun(f"{url!r} is not a server's URL, such as http://localhost:8000: {error}") from error
    path = address.path.rstrip("/")
    for suffix in ("/v1/chat/completions", "/v1/completions", "/v1/models", "/v1"):
        if path.endswith(suffix):
            path = path.removesuffix(suffix)
            break
    return address._replace(path=path, query="", fragment="").geturl()


def _served_models(load: LoadGenerator, *, required: bool) -> dict[str, int | None]:
    """The models that the server lists, each with its context length if that is given."""
    outcome = load.send(Request("/v1/models"))
    if isinstance(outcome, RequestError):
        is_broken = outcome.status is None or (outcome.status >= 500 and outcome.status not in _NO_SUCH_ROUTE)
        if outcome.kind == "unreachable" or (required and is_broken):
            raise WarmUpFailed([outcome])
        if required:
            _require_access(outcome)
        evidence = outcome.evidence
    else:
        text = outcome.content.decode(errors="replace")
        try:
            if models := msgspec.json.decode(text, type=_Listing, strict=False).data:
                return {m.id: m.max_model_len or m.context_length or m.context_window for m in models}
            evidence = "/v1/models is empty"
        except (msgspec.DecodeError, RecursionError):
            evidence = f"/v1/models says: {excerpt(text)}"
    if required:
        raise CannotRun(f"{load.url} lists no model ({evidence}). Check the URL, or name one with --model.")
    return {}


def _limits_within(context: int, values: Mapping[str, Any]) -> dict[str, int]:
    """Input and output limits that fit `context`. Defaults shrink to fit, and the caller's own values do not."""
    chosen = values.get("generation_params", {})
    params = build_submission("check", values).generation_params
    room = context - params.max_input_tokens if "max_input_tokens" in chosen else context // 2
    output = chosen.get("max_output_tokens", max(1, min(params.max_output_tokens, room)))
    prompt = chosen.get("max_input_tokens", max(16, min(params.max_input_tokens, context - output)))
    if prompt + output > context:
        raise CannotRun(
            f"{prompt} tokens in and {output} out do not fit the server's context of {context}. "
            "Lower --max-input-tokens or --max-output-tokens."
        )
    return {"max_input_tokens": prompt, "max_output_tokens": output}


def _negotiate(load: LoadGenerator, model: str, values: Mapping[str, Any], served: list[str]) -> Target:
    """Finds a form of request that the server accepts, preferring chat completions and vLLM's extra fields."""
    last_by_route: dict[str, RequestError] = {}
    with_formatter = overlay(values, {"formatter": {"truncate_by_message": False}})
    for route, written in (("chat", values), ("text", with_formatter)):
        full = Target(build_submission("check", written), model)
        for target in (full, replace(full, vllm_fields=False)):
            outcome = target.warm_up(load, target.prompt(SCENES[0].conversation(1)))
            if not isinstance(outcome, RequestError):
                return target
            _require_access(outcome)
            last_by_route[route] = outcome
            if outcome.status in _NO_SUCH_ROUTE or lacks_chat_template(outcome):
                break
            if outcome.kind == "timeout":
                raise WarmUpFailed([outcome])
            if not outcome.refused:
                return target
    if served and model not in served:
        raise CannotRun(f"{load.url} has no model {model!r}. Give --model one of: {excerpt(', '.join(served))}")
    errors = list(last_by_route.values())
    raise WarmUpFailed([error for error in errors if error.status not in _NO_SUCH_ROUTE] or errors)


def _require_access(error: RequestError) -> None:
    if error.status in (401, 403):
        raise CannotRun(f"the server refuses access ({error.evidence}). Set OPENAI_API_KEY to a key that it accepts.")
