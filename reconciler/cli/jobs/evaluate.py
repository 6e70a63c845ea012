"""`eval`: the evaluation gate against any OpenAI-compatible server."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from reconciler.cli.jobs.options import chosen_values, in_flags
from reconciler.faults import CannotRun, Terminal
from reconciler.spec.cases import Case

if TYPE_CHECKING:
    from reconciler.checks.gates.evaluation.asking import Answer

app = typer.Typer()


@app.command("eval")
def evaluate(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server or the gateway, with or without /v1.")],
    cases: Annotated[Path, typer.Option(metavar="FILE", help="The cases, as .jsonl or .csv.")],
    baseline: Annotated[str | None, typer.Option(metavar="URL", help="A server to compare with.")] = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="Needed if the server has several.")] = None,
    baseline_model: Annotated[
        str | None, typer.Option(metavar="M", help="The baseline's model. Without --baseline, it is at URL.")
    ] = None,
    min_score: Annotated[float | None, typer.Option(metavar="SHARE", help="The least share that must pass.")] = None,
    max_output_tokens: Annotated[int, typer.Option(metavar="N", min=1, help="The longest reply.")] = 256,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, max=1024, help="Requests sent at once.")] = 4,
    timeout: Annotated[float, typer.Option(metavar="S", min=0.001, help="Seconds that each request may take.")] = 120,
    format: Annotated[Literal["text", "json"], typer.Option(help="json prints the eval object.")] = "text",
) -> None:
    """Ask a server your cases, and compare it with a baseline.

    OPENAI_API_KEY is sent to URL if it is set, and to a baseline at the same address. RECONCILER_BASELINE_API_KEY is
    for a baseline elsewhere.
    """
    from reconciler.checks.gates.evaluation.verdict import MAX_KEPT, Baseline, judge, listing
    from reconciler.checks.gates.stress.any_server import root_of
    from reconciler.cli.inspecting.records import print_json
    from reconciler.cli.jobs.progress import live_progress
    from reconciler.spec.defaults import schema

    chosen_values(schema("submission")["properties"]["gates"]["properties"]["eval"], min_score=min_score)
    loaded, url = _read(cases), root_of(url)
    other_url, key = root_of(baseline) if baseline else url, os.environ.get("OPENAI_API_KEY", "").strip()
    other_key = os.environ.get("RECONCILER_BASELINE_API_KEY", "").strip() or key * (other_url == url)
    limits, compared = (max_output_tokens, concurrency, timeout), None
    with live_progress() as progress:
        _, answers = _ask(url, key, model, "--model", loaded, limits, progress)
        if baseline or baseline_model:
            name, theirs = _ask(other_url, other_key, baseline_model, "--baseline-model", loaded, limits, progress)
            compared = Baseline(name, f"the baseline {name}", theirs)
    figures, failure = judge(loaded, answers, compared, min_score)
    if format == "json":
        print_json(figures)
    else:
        failures = listing(figures.failures or (), figures.cases - figures.passed, MAX_KEPT)
        print("\n".join([*failures, in_flags(figures.summary), figures.warning or ""]).rstrip())
    if failure:
        raise Terminal(failure.reason, f"{failure.reason}: {in_flags(figures.summary)}")


def _read(path: Path) -> Sequence[Case]:
    from dataclasses import replace

    from reconciler.spec.fleet import EVALS_FOLDER
    from reconciler.spec.loading.cases import load_cases
    from reconciler.spec.loading.folder import read_file

    if not path.is_file():
        raise CannotRun(f"there is no file {path}")
    loaded, findings = load_cases(read_file(path.resolve(), f"{EVALS_FOLDER}/{path.name}"))
    for finding in findings:
        print(replace(finding, path=str(path)), file=sys.stderr)
    if loaded is None:
        raise CannotRun(f"{path} has errors, so nothing was asked")
    return loaded.cases


def _ask(
    url: str,
    key: str,
    model: str | None,
    option: str,
    cases: Sequence[Case],
    limits: tuple[int, int, float],
    progress: Callable[[str], None],
) -> tuple[str, list["Answer"]]:
    from threading import Event

    from reconciler.checks.client.load import LoadGenerator
    from reconciler.checks.client.tokens import RequestFailed
    from reconciler.checks.gates.evaluation.asking import as_any_client, ask
    from reconciler.checks.gates.stress.any_server import only_model

    model, (max_tokens, concurrency, timeout) = model or only_model(url, key, option), limits
    with LoadGenerator(url, concurrency=concurrency, timeout=timeout, cancel=Event(), api_key=key) as load:
        try:
            answers = ask(load, as_any_client(model, max_tokens), cases, lambda line: progress(f"{model}: {line}"))
        except RequestFailed as failed:
            raise CannotRun(f"{model} at {load.url} does not answer: {failed}") from None
        if all(answer.refused for answer in answers):
            raise CannotRun(f"{model} at {load.url} refuses every case: {answers[0].text}")
    return model, answers
