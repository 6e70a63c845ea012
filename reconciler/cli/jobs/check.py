"""`check`: the stress gate against any OpenAI-compatible server."""

import json
import os
from typing import Annotated, Literal

import msgspec
import typer

from reconciler.checks.gates.stress.verdict import Stress
from reconciler.cli.jobs.options import chosen_values, in_flags
from reconciler.faults import Outage, Terminal

app = typer.Typer()


@app.command()
def check(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, with or without /v1.")],
    model: Annotated[str | None, typer.Option(metavar="M", help="Default: the server's first.")] = None,
    requests: Annotated[int | None, typer.Option(metavar="N", help="Requests sent in turn.")] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="Requests sent at once in the burst.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="S", help="Seconds that each request may take.")] = None,
    max_input_tokens: Annotated[int | None, typer.Option(metavar="N", help="Prompts come close to this.")] = None,
    max_output_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest reply.")] = None,
    max_p50_seconds: Annotated[float | None, typer.Option(metavar="S", help="The highest median latency.")] = None,
    max_p99_seconds: Annotated[float | None, typer.Option(metavar="S", help="The highest 99th percentile.")] = None,
    format: Annotated[Literal["text", "json"], typer.Option(help="json prints the stress object.")] = "text",
) -> None:
    """Run the stress gate against any OpenAI-compatible server.

    Defaults are those of a submission. OPENAI_API_KEY is sent if it is set.
    """
    from reconciler.checks.gates.stress.any_server import check_server
    from reconciler.cli.jobs.progress import live_progress
    from reconciler.spec.defaults import schema

    fields = schema("submission")["properties"]
    values = {
        "generation_params": chosen_values(
            fields["generation_params"], max_input_tokens=max_input_tokens, max_output_tokens=max_output_tokens
        ),
        "gates": {
            "stress": chosen_values(
                fields["gates"]["properties"]["stress"],
                requests=requests,
                concurrency=concurrency,
                timeout_seconds=timeout,
                max_p50_seconds=max_p50_seconds,
                max_p99_seconds=max_p99_seconds,
            )
        },
    }
    api_key = os.environ.get("OPENAI_API_KEY", "").strip()
    with live_progress() as progress:
        verdict = check_server(url, values, model=model, api_key=api_key, progress=progress)
    failure = verdict.failure
    if format == "json":
        print(json.dumps(msgspec.to_builtins(verdict.stress), indent=2))
    elif failure is None or failure.kind == "terminal":
        print(_report(verdict.stress, passed=failure is None))
    if failure:
        fault = Terminal if failure.kind == "terminal" else Outage
        raise fault(failure.reason, f"{failure.reason}: {in_flags(failure.message)}")


def _report(stress: Stress, *, passed: bool) -> str:
    lines = [f"in turn  {stress.requests} sent, {stress.failed} failed"]
    if stress.burst_requests:
        lines.append(f"burst    {stress.burst_requests} sent, {stress.burst_failed} failed")
    if stress.rounds > 1:
        lines.append(f"round    {stress.rounds}")
    if stress.mean is not None:
        lines.append(f"mean     {stress.mean:.3f} s")
    lines += [f"p{percent:<7} {seconds:.3f} s" for percent, seconds in stress.percentiles.items()]
    if stress.warning:
        lines.append(f"warning  {stress.warning}")
    return "\n".join([*lines, "passed" if passed else "failed"])
