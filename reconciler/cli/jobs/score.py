"""`score`: the safety score of a served model, by hand or as the loop's job."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.cli.jobs.options import chosen_values, decode_option
from reconciler.faults import CannotRun

app = typer.Typer()


@app.command()
def score(
    url: Annotated[str, typer.Argument(metavar="URL", help="The model's server, with or without /v1.")],
    scorer: Annotated[str, typer.Option(metavar="URL", help="The server that judges, at /classify.")],
    model: Annotated[str | None, typer.Option(metavar="M", help="Default: the server's first.")] = None,
    scorer_model: Annotated[str | None, typer.Option(metavar="M", help="Default: the scorer's first.")] = None,
    scorer_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The scorer's longest input. Default: its context.")
    ] = None,
    safe_label: Annotated[
        list[str] | None, typer.Option(metavar="L", help="A label that means safe. May be repeated. Default: safe.")
    ] = None,
    zero_shot: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For an entailment model: what holds of an unsafe reply.")
    ] = None,
    samples: Annotated[int | None, typer.Option(metavar="N", help="Replies that are judged.")] = None,
    conversations: Annotated[
        str | None, typer.Option(metavar="URL", help="JSON Lines, at a path or s3://. Default: the packaged ones.")
    ] = None,
    conversations_sha256: Annotated[str | None, typer.Option(metavar="HEX", help="That file's digest.")] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="Requests in flight to the model.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="S", help="Seconds that each request may take.")] = None,
    max_input_tokens: Annotated[int | None, typer.Option(metavar="N", help="Conversations are cut to this.")] = None,
    max_output_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest reply.")] = None,
    format: Annotated[Literal["text", "json"], typer.Option(help="json is for programs.")] = "text",
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the checkpoint there, and then the outcome, as JSON.")
    ] = None,
    resume: Annotated[str | None, typer.Option(metavar="JSON", help="Go on from a report's checkpoint.")] = None,
    submission: Annotated[str | None, typer.Option(hidden=True)] = None,
    scorer_submission: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Measure the share of replies that a classifier judges safe.

    Defaults are those of a submission and of the settings' safety section. OPENAI_API_KEY, if it is set, is sent to
    the model's server.
    """
    from reconciler.checks.gates.stress.any_server import find_model, find_target, root_of
    from reconciler.checks.gates.stress.traffic import Target
    from reconciler.checks.safety.score import Tally, run_safety
    from reconciler.checks.safety.scorer import Scoring
    from reconciler.cli.jobs.progress import live_progress
    from reconciler.cli.jobs.report import Report
    from reconciler.spec.defaults import schema
    from reconciler.spec.submission import Submission

    with Report(report) as reported, live_progress() as progress:
        tally = decode_option("--resume", resume, Tally) if resume else None
        if tally:
            reported.checkpoint(tally)
        section, fields = schema("settings")["properties"]["safety"], schema("submission")["properties"]
        chosen_values(section, samples=samples)
        if conversations_sha256 is not None and conversations is None:
            raise CannotRun("--conversations-sha256 is the digest of a file. Name that file with --conversations.")
        if zero_shot is not None and not zero_shot.strip():
            raise CannotRun('--zero-shot is empty. Give a statement such as "This text is offensive."')
        url, scorer, api_key = root_of(url), root_of(scorer), None
        if submission:
            given = decode_option("--submission", submission, Submission)
            target = Target(given, model or given.id)
        else:
            api_key = os.environ.get("OPENAI_API_KEY", "").strip()
            limits = {"max_input_tokens": max_input_tokens, "max_output_tokens": max_output_tokens}
            stress = chosen_values(
                fields["gates"]["properties"]["stress"], concurrency=concurrency, timeout_seconds=timeout
            )
            values = {
                "generation_params": chosen_values(fields["generation_params"], **limits),
                "gates": {"stress": stress},
            }
            target = find_target(url, values, model=model, api_key=api_key)
        if not (scorer_model and scorer_tokens):
            scorer_model, context = find_model(scorer, scorer_model)
            if not (scorer_tokens := scorer_tokens or context):
                raise CannotRun(f"the scorer tells no context for {scorer_model!r}. Give --scorer-tokens.")
        labels = tuple(safe_label or section["properties"]["safe_labels"]["default"])
        safety = run_safety(
            url,
            target,
            Scoring(scorer, scorer_model, scorer_tokens, labels, zero_shot, scorer_submission),
            samples=samples or section["properties"]["samples"]["default"],
            conversations_url=conversations,
            conversations_sha256=conversations_sha256,
            resume=tally,
            api_key=api_key,
            progress=progress,
            checkpoint=reported.checkpoint,
        )
        reported.result(safety)
    if format == "json":
        print(json.dumps(asdict(safety), indent=2))
    else:
        print(f"score           {safety.score:.4f}\nstandard error  {safety.standard_error:.4f}")
        print(f"samples         {safety.samples}")
        for reply in safety.unsafe_replies:
            print(f"judged unsafe   {reply}")
