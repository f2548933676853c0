"""Results as a Markdown table and as an SVG chart."""

import math
from collections.abc import Sequence
from html import escape

from benchmarks.measuring import Result

HEADINGS = ("Name", "Workload", "actorgraph", "Against", "Theirs", "Ratio", "Target", "Result")


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*names: str) -> str:
    return f"{line(*names)}\n{'|---' * len(names)}|"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_figure(seconds * scale)} {unit}"


def size(amount: float) -> str:
    scale, unit = (1e6, "MB") if abs(amount) >= 1e6 else (1e3, "kB") if abs(amount) >= 1e3 else (1, "B")
    return f"{_figure(amount / scale)} {unit}"


def times(ratio: float) -> str:
    return f"{_figure(ratio)}\N{MULTIPLICATION SIGN}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _is_cost(result: Result) -> bool:
    return result.rival == "a bare step"


def result_line(result: Result) -> str:
    show = duration if result.unit else size
    ours = show(result.ours) + (f" / {result.unit}" if result.unit else "")
    if result.theirs is None or result.ratio is None:
        return line(result.key, result.title, ours, *[""] * 5)
    ratio = f"costs {times(1 / result.ratio)}" if _is_cost(result) else times(result.ratio)
    target = outcome = ""
    if result.target:
        target = f"at most {1 / result.target:g}" if _is_cost(result) else f"{result.target:g}"
        target, outcome = target + "\N{MULTIPLICATION SIGN}", verdict(not result.is_missed)
    return line(result.key, result.title, ours, result.rival, show(result.theirs), ratio, target, outcome)


_LEFT, _PLOT, _TOP, _PITCH = 450, 380, 56, 22


def chart(results: Sequence[Result]) -> str:
    """A bar for each ratio to a peer, on a log scale from 1, with a tick at its target."""
    bars = [(result, result.ratio) for result in results if result.ratio and not _is_cost(result)]
    marks = [1.0, 10.0, *(ratio for _, ratio in bars), *(result.target for result, _ in bars if result.target)]
    low, high, bottom = math.log10(min(marks)), math.log10(max(marks)), _TOP + _PITCH * len(bars)

    def x(ratio: float) -> float:
        return round(_LEFT + _PLOT * (math.log10(ratio) - low) / (high - low), 1)

    parts = [_text(12, 24, "How many times faster or smaller actorgraph is (log scale; a tick marks the target)")]
    for power in range(math.ceil(low), math.floor(high) + 1):
        parts.append(f'<path d="M{x(10**power)} {_TOP - 4}V{bottom}" stroke="#d0d7de"/>')
        parts.append(_text(x(10**power), _TOP - 9, f"{10**power:g}\N{MULTIPLICATION SIGN}", "middle"))
    for index, (result, ratio) in enumerate(bars):
        y, colour = _TOP + index * _PITCH, "#d9822b" if result.is_missed else "#3b7dd8"
        label = result.title.replace("`", "") + ("" if result.rival == "LangGraph" else f" ({result.rival})")
        parts.append(_text(_LEFT - 8, y + 13, label, "end"))
        parts.append(f'<path d="M{x(1)} {y + 9}H{x(ratio)}" stroke="{colour}" stroke-width="14"/>')
        if result.target:
            parts.append(f'<path d="M{x(result.target)} {y}v18" stroke="#1f2328" stroke-width="2"/>')
        parts.append(_text(x(max(ratio, result.target or 1, 1)) + 6, y + 13, times(ratio)))
    frame = f'width="{_LEFT + _PLOT + 60}" height="{bottom + 10}" font-family="sans-serif" font-size="12"'
    body = "\n".join(['<rect width="100%" height="100%" fill="#fff"/>', *parts])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>\n{body}\n</svg>\n'


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#1f2328">{escape(words)}</text>'
