"""Findings as GitHub Actions shows them: annotations on lines, and a table in the job's summary."""

from collections.abc import Sequence

from reconciler import markdown
from reconciler.spec.fleet import Finding

# A summary over 1 MiB is dropped whole, and the plan needs room too.
MAX_SUMMARY_BYTES = 200_000
_IN_MESSAGE = {ord(sign): f"%{ord(sign):02X}" for sign in "%\r\n"}
_IN_PROPERTY = {ord(sign): f"%{ord(sign):02X}" for sign in "%\r\n:,"}


def annotation(finding: Finding) -> str:
    """Formats a finding as a workflow command, which GitHub shows on the line."""
    properties = {"file": finding.path, "line": finding.line, "col": finding.column, "title": finding.field}
    written = ",".join(f"{name}={str(value).translate(_IN_PROPERTY)}" for name, value in properties.items() if value)
    return f"::{finding.severity} {written}::{finding.message.translate(_IN_MESSAGE)}"


def summary(findings: Sequence[Finding], verdict: str) -> str:
    """The job summary in Markdown. GitHub annotates only ten findings of each severity, so all are listed here."""
    rows, size = [], 0
    for finding in sorted(findings, key=lambda finding: finding.severity):
        row = [finding.severity, markdown.escape(finding.path), str(finding.line), markdown.escape(finding.message)]
        if (size := size + len("".join(row).encode(errors="replace"))) > MAX_SUMMARY_BYTES:
            break
        rows.append(row)
    table = markdown.table(("Severity", "File", "Line", "Finding"), rows) + "\n" if rows else ""
    rest = f"{len(findings) - len(rows)} more are in the job's log.\n\n" * (len(findings) > len(rows))
    return f"## Validation\n\n{markdown.escape(verdict)}\n\n{table}{rest}"
