"""A profile as an SVG picture: throughput and latency against batch size."""

import math
from collections.abc import Sequence
from html import escape

from reconciler.core.types.measures import Latency, Profile

_WIDTH, _HEIGHT, _TOP = 370, 250, 90
_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#009e73", "#666"

_Line = tuple[str, str, list[tuple[int, float]]]


def plot(profile: Profile, title: str, limit: float) -> str:
    """Draws a profile as SVG. `title` must be printable."""

    def line(name: str, colour: str, figure: str) -> _Line:
        points = [(point.batch_size, getattr(point, figure)) for point in profile.latencies]
        return name, colour, [point for point in points if point[1] is not None]

    times = [
        line("p50", _BLUE, "latency_p50"),
        line("p90", _ORANGE, "latency_p90"),
        line("first token", _GREEN, "time_to_first_token"),
    ]
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="920" height="400" viewBox="0 0 920 400" '
        'font-family="DejaVu Sans, Helvetica, Arial, sans-serif" font-size="12">',
        '<rect width="920" height="400" fill="white"/>',
        _text(60, 26, title[:90], extra='font-size="16" font-weight="bold"'),
        _text(60, 46, verdict(profile.best, limit), _GREY),
        *_panel(60, "Requests a second", [line("", _BLUE, "throughput")], profile.best, None),
        *_panel(520, "Seconds", [each for each in times if each[2]], profile.best, limit),
    ]
    return "\n".join([*parts, "</svg>\n"])


def verdict(best: Latency | None, limit: float) -> str:
    if best is None:
        return f"No batch size has a median latency within {limit:g} s."
    return f"Best within {limit:g} s: {best.throughput:g} requests a second, at batch size {best.batch_size}."


def _panel(left: int, title: str, lines: Sequence[_Line], best: Latency | None, limit: float | None) -> list[str]:
    points = [point for _, _, each in lines for point in each]
    across = _ticks(max(5, *(size for size, _ in points)))
    highest = max(value for _, value in points)
    # A limit far above every figure would flatten them.
    limit = limit if limit is not None and limit <= 2 * highest else None
    up = _ticks(max(highest, limit or 0))
    bottom, right = _TOP + _HEIGHT, left + _WIDTH

    def x(size: float) -> float:
        return round(left + _WIDTH * size / across[-1], 1)

    def y(value: float) -> float:
        return round(bottom - _HEIGHT * value / up[-1], 1)

    middle, end, dashed = 'text-anchor="middle"', 'text-anchor="end"', 'stroke-dasharray="5 4"'
    parts = [
        _text(left, _TOP - 14, title, extra='font-weight="bold"'),
        _text(left + _WIDTH / 2, bottom + 40, "Batch size (requests in flight)", extra=middle),
        *(_text(x(tick), bottom + 18, f"{tick:g}", _GREY, middle) for tick in across),
        *(_text(left - 8, y(tick) + 4, f"{tick:g}", _GREY, end) for tick in up),
        *(_path([(left, y(tick)), (right, y(tick))], "#ddd") for tick in up),
    ]
    if limit is not None:
        parts += [_path([(left, y(limit)), (right, y(limit))], _GREY, dashed), _text(left + 4, y(limit) + 14, "limit")]
    if best:
        parts.append(_path([(x(best.batch_size), _TOP), (x(best.batch_size), bottom)], _GREY, dashed))
        parts.append(_text(x(best.batch_size) + 4, bottom - 6, "best", _GREY))
    for number, (name, colour, each) in enumerate(lines):
        parts.append(_path([(x(size), y(value)) for size, value in each], colour, 'stroke-width="2"'))
        parts += [f'<circle cx="{x(size)}" cy="{y(value)}" r="3" fill="{colour}"/>' for size, value in each]
        parts += [_text(right - 190 + 55 * number, _TOP - 14, f"● {name}", colour)] if name else []
    return parts


def _ticks(highest: float) -> list[float]:
    """Round figures from 0 to `highest` or just beyond."""
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if highest / (unit * factor) <= 6)
    return [step * number for number in range(math.ceil(highest / step) + 1)]


def _text(x: float, y: float, text: str, colour: str = "#222", extra: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" fill="{colour}" {extra}>{escape(text)}</text>'


def _path(points: Sequence[tuple[float, float]], colour: str, extra: str = "") -> str:
    return f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" fill="none" stroke="{colour}" {extra}/>'
