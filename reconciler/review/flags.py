"""Checks the parsers that submissions name against those that vLLM has."""

from collections.abc import Iterator, Mapping

from reconciler.spec.fleet import File, Finding, Fleet, Severity
from reconciler.spec.loading.loader import place
from reconciler.spec.loading.review import active
from reconciler.spec.loading.rules import Violation
from reconciler.spec.loading.wording import quoted, suggestion


def check_parsers(fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[Finding]:
    """An unknown name is an error only for the very vLLM that the catalog describes."""
    for id, file in active(fleet, chosen):
        args = fleet.submissions[id].serving.args
        if fleet.settings is None or args.keys().isdisjoint(("tool-call-parser", "reasoning-parser")):
            continue
        from reconciler.sizing.catalog import catalog, vllm_release

        vllm = catalog().vllm
        severity: Severity = (
            "error" if vllm_release(fleet.settings.kubernetes.images.vllm) == vllm.releases[1] else "warning"
        )
        for flag, known in (("tool-call-parser", vllm.tool_parsers), ("reasoning-parser", vllm.reasoning_parsers)):
            if flag in args and (name := str(args[flag])) not in known:
                hint = suggestion(name, known) or f"; it has {', '.join(known)}"
                message = f"vLLM 0.{vllm.releases[1]} has no {flag} {quoted(name)}{hint}"
                yield from place([Violation((("serving", "args", flag),), message, severity)], file)
