"""`profile`: the batch sweep against any OpenAI-compatible server, by hand or as the loop's job."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.cli.jobs.options import chosen_values, decode_option, in_flags
from reconciler.core.types.measures import Profile
from reconciler.faults import CannotRun, Fault, Outage

app = typer.Typer()


@app.command()
def profile(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, with or without /v1.")],
    model: Annotated[str | None, typer.Option(metavar="M", help="Default: the server's first.")] = None,
    max_latency_seconds: Annotated[
        float | None, typer.Option(metavar="S", help="Stop once the median latency is over this.")
    ] = None,
    max_batch_size: Annotated[int | None, typer.Option(metavar="N", help="The most requests in flight.")] = None,
    samples: Annotated[int | None, typer.Option(metavar="N", help="The most requests measured at one size.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="S", help="Seconds that each request may take.")] = None,
    max_input_tokens: Annotated[int | None, typer.Option(metavar="N", help="Prompts come close to this.")] = None,
    max_output_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest reply.")] = None,
    format: Annotated[Literal["text", "json"], typer.Option(help="json prints latencies and best.")] = "text",
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Save a plot there, as .svg.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the checkpoint there, and then the outcome, as JSON.")
    ] = None,
    resume: Annotated[str | None, typer.Option(metavar="JSON", help="Go on from a report's checkpoint.")] = None,
    submission: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Measure a server's throughput and latency by batch size. Any OpenAI-compatible one will do.

    Defaults are those of a submission and of the settings' profiler section. OPENAI_API_KEY is sent if it is set.
    """
    from reconciler.checks.profile import plot as profile_plot
    from reconciler.checks.profile.search import Sweep
    from reconciler.checks.profile.sweep import run_profile
    from reconciler.cli.jobs.progress import live_progress
    from reconciler.cli.jobs.report import Report
    from reconciler.spec.defaults import build_settings, schema
    from reconciler.spec.submission import Submission

    with Report(report) as reported:
        sweep = decode_option("--resume", resume, Sweep) if resume else Sweep()
        if not sweep.is_sound:
            raise CannotRun("--resume is not a checkpoint of `reconciler profile`. Leave it out to start anew.")
        if resume:
            reported.checkpoint(sweep)
        if plot and plot.suffix.lower() != ".svg":
            raise CannotRun(f"--plot saves SVG only. Give a name that ends in .svg, such as {plot.stem or 'plot'}.svg.")
        if plot and (plot.is_dir() or not plot.parent.is_dir()):
            raise CannotRun(f"--plot: {plot} is not a file in a folder that exists. Give another path.")
        chosen = chosen_values(
            schema("settings")["properties"]["profiler"],
            max_latency_seconds=max_latency_seconds,
            max_batch_size=max_batch_size,
            samples=samples,
        )
        settings = build_settings({"profiler": chosen}).profiler
        fields = schema("submission")["properties"]
        values = {
            "generation_params": chosen_values(
                fields["generation_params"], max_input_tokens=max_input_tokens, max_output_tokens=max_output_tokens
            ),
            "gates": {"stress": chosen_values(fields["gates"]["properties"]["stress"], timeout_seconds=timeout)},
        }
        try:
            with live_progress() as progress:
                done = run_profile(
                    url,
                    decode_option("--submission", submission, Submission) if submission else values,
                    settings,
                    model=model,
                    api_key=os.environ.get("OPENAI_API_KEY", "").strip(),
                    resume=sweep,
                    progress=progress,
                    checkpoint=reported.checkpoint,
                )
        except Fault as fault:
            if submission:
                raise
            kind = Outage if fault.reason == "ServiceUnreachable" else type(fault)
            message = in_flags(fault.message.replace("gates.stress.concurrency", "--max-batch-size"))
            raise kind(fault.reason, f"{fault.reason}: {message}") from None
        reported.result(done.profile)
    for note in done.notes:
        print(f"note: {note}", file=sys.stderr)
    limit = settings.max_latency_seconds
    if format == "json":
        print(json.dumps(asdict(done.profile), indent=2))
    else:
        print(_table(done.profile), profile_plot.verdict(done.profile.best, limit), sep="\n\n")
    if plot:
        plot.write_text(profile_plot.plot(done.profile, done.model, limit), encoding="utf-8")


def _table(profile: Profile) -> str:
    rows = [["batch", "requests/s", "mean s", "p50 s", "p90 s", "first token s", "tokens/s"]]
    for point in profile.latencies:
        times = (point.latency_mean, point.latency_p50, point.latency_p90, point.time_to_first_token)
        tokens = "-" if point.tokens_per_second is None else f"{point.tokens_per_second:.1f}"
        figures = ("-" if figure is None else f"{figure:.3f}" for figure in (point.throughput, *times))
        rows.append([str(point.batch_size), *figures, tokens])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
