"""Prints medians and ratios as Markdown tables."""

from collections.abc import Mapping, Sequence
from statistics import median

from model import Measurement, Suite, Target

# By the name of the measurement. One that failed has no entry.
Samples = Mapping[str, Sequence[float]]

HEADINGS = ("rdmux", "median (range)", "against", "median (range)", "ratio", "target", "")


def three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def figure(measurement: Measurement, samples: Samples) -> str:
    values = samples.get(measurement.name)
    if not values:
        return "failed"
    middle, low, high = map(three_digits, (median(values), min(values), max(values)))
    return f"{middle} {measurement.unit.value} ({low}-{high})"


def rows(target: Target, samples: Samples) -> list[tuple[str, ...]]:
    """A row for each baseline. The bound applies to the best of them, which comes first."""
    subject = target.subject
    more_is_better = subject.unit.more_is_better

    def rank(baseline: Measurement) -> tuple[bool, float]:
        value = median(samples.get(baseline.name, [0.0]))
        return baseline.name not in samples, -value if more_is_better else value

    def row(baseline: Measurement | None, bound: float | None) -> tuple[str, ...]:
        against = (baseline.name, figure(baseline, samples)) if baseline else ("", "")
        ratio = goal = verdict = ""
        if bound is not None:
            goal = f"{'≥' if more_is_better else '≤'} {bound:g}"
        if subject.name in samples and (not baseline or baseline.name in samples):
            value = median(samples[subject.name])
            if baseline:
                value /= median(samples[baseline.name])
                ratio = f"{value:.2f}"
            if bound is not None:
                met = value >= bound if more_is_better else value <= bound
                verdict = "met" if met else "MISSED"
        name = subject.name.removeprefix("rdmux ")
        return (name, figure(subject, samples), *against, ratio, goal, verdict)

    if not target.baselines:
        return [row(None, target.bound)]
    best, *others = sorted(target.baselines, key=rank)
    return [row(best, target.bound), *(row(other, None) for other in others)]


def print_suite(suite: Suite, samples: Samples) -> None:
    body = [row for target in suite.targets for row in rows(target, samples)]
    widths = [max(map(len, cells)) for cells in zip(HEADINGS, *body)]
    rule = tuple("-" * max(width, 1) for width in widths)
    print(f"\n## {suite.title}\n")
    for row in (HEADINGS, rule, *body):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths)), "|")
