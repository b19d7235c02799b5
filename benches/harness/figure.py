"""One row of the table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

TIMES = "\N{MULTIPLICATION SIGN}"


def show(value: float, unit: str) -> str:
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{digits} {unit}".strip()


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    target: str = ""
    verdict: Literal["met", "missed", "not run", "failed", ""] = ""

    @staticmethod
    def at_most(name: str, value: float, limit: float, unit: str) -> Figure:
        return Figure.judged(name, show(value, unit), f"at most {show(limit, unit)}", value <= limit)

    @staticmethod
    def at_least(name: str, value: float, limit: float, unit: str) -> Figure:
        return Figure.judged(name, show(value, unit), f"at least {show(limit, unit)}", value >= limit)

    @staticmethod
    def within(name: str, value: float, factor: float, baseline: float, of: str, unit: str = "s") -> Figure:
        """`value` may be `factor` times `baseline`, which `of` names."""
        measured = f"{show(value, unit)}, {value / baseline:.2f}{TIMES} {of} ({show(baseline, unit)})"
        return Figure.judged(name, measured, f"at most {factor:g}{TIMES}", value <= factor * baseline)

    @staticmethod
    def judged(name: str, measured: str, target: str, is_met: bool) -> Figure:
        return Figure(name, measured, target, "met" if is_met else "missed")
