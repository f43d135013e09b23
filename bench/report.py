"""Prints medians and ratios as Markdown tables."""

import math
from collections.abc import Sequence
from statistics import median

from model import Measurement, Suite, Target
from placement import Placement

HEADINGS = ("rdmux", "median (range)", "against", "median (range)", "ratio", "target", "", "moved")


def three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def figure(measurement: Measurement, placement: Placement) -> str:
    values = placement.values.get(measurement.name)
    if not values:
        return "failed" if values is None else "no sample"
    middle, low, high = map(three_digits, (median(values), min(values), max(values)))
    return f"{middle} {measurement.unit.value} ({low}-{high})"


def middle_of(measurement: Measurement, placement: Placement) -> float:
    """NaN without a sample."""
    return median(placement.values.get(measurement.name) or [math.nan])


def rows(target: Target, usual: Placement, others: Sequence[Placement]) -> list[tuple[str, ...]]:
    """A row for each baseline. The bound applies to the best of them, which comes first."""
    subject = target.subject
    more_is_better = subject.unit.more_is_better

    def rank(baseline: Measurement) -> float:
        value = middle_of(baseline, usual)
        return math.inf if math.isnan(value) else -value if more_is_better else value

    def ratio(baseline: Measurement | None, placement: Placement) -> float:
        return middle_of(subject, placement) / (middle_of(baseline, placement) if baseline else 1)

    def row(baseline: Measurement | None, bound: float | None) -> tuple[str, ...]:
        def text(value: float) -> str:
            return f"{value:.2f}" if baseline and not math.isnan(value) else ""

        against = (baseline.name, figure(baseline, usual)) if baseline else ("", "")
        value = ratio(baseline, usual)
        goal = verdict = ""
        if bound is not None:
            goal = f"{'≥' if more_is_better else '≤'} {bound:g}"
            met = value >= bound if more_is_better else value <= bound
            verdict = "" if math.isnan(value) else "met" if met else "MISSED"
        moved = " ".join(text(ratio(baseline, other)) for other in others)
        name = subject.name.removeprefix("rdmux ")
        return (name, figure(subject, usual), *against, text(value), goal, verdict, moved)

    if not target.baselines:
        return [row(None, target.bound)]
    best, *rest = sorted(target.baselines, key=rank)
    return [row(best, target.bound), *(row(baseline, None) for baseline in rest)]


def print_placements(usual: Placement, others: Sequence[Placement], taken: int) -> None:
    print(
        f"The tables hold the {len(usual)} of {taken} samples during which a cache line took about"
        f" {usual.line:.2f} µs."
    )
    for other in others:
        print(f'"moved" is the ratio in the {len(other)} during which it took {other.line:.2f} µs.')


def print_suite(suite: Suite, usual: Placement, others: Sequence[Placement]) -> None:
    body = [row for target in suite.targets for row in rows(target, usual, others)]
    widths = [max(map(len, cells)) for cells in zip(HEADINGS, *body)]
    rule = tuple("-" * max(width, 1) for width in widths)
    print(f"\n## {suite.title}\n")
    for row in (HEADINGS, rule, *body):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths)), "|")
