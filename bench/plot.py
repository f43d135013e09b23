"""Draws each ratio that has a target, from the tables of `make bench` in a Markdown file."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from report import HEADINGS

SCRIPT = Path(__file__).with_suffix(".gnuplot")
WORD = re.compile(r"\S+(?: \w*B\b,?)?")  # a size stays with its unit


@dataclass(frozen=True)
class Ratio:
    title: str  # of its table
    label: str
    ratio: float
    target: str  # such as "≤ 1.2"
    met: bool

    def speeds(self) -> tuple[float, float]:
        """The ratio and its target, turned so that more is better."""
        sign, bound = self.target.split()
        power = 1 if sign == "≥" else -1
        return max(self.ratio, 0.01) ** power, float(bound) ** power


def label_of(subject: str, baseline: str) -> str:
    """Both names, but the words that end both only once."""
    ours, theirs = WORD.findall(subject), WORD.findall(baseline)
    while ours and len(theirs) > 1 and ours.pop() == theirs[-1]:
        theirs.pop()
    return f"{subject}  vs  {' '.join(theirs).rstrip(',')}"


def read_ratios(markdown: str) -> Iterator[Ratio]:
    title = ""
    for line in markdown.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if line.startswith("#"):
            title = line.lstrip("# ")
        elif len(cells) == len(HEADINGS):
            subject, _, baseline, _, ratio, target, verdict, _ = cells
            if ratio and verdict in ("met", "MISSED"):
                label = label_of(subject, baseline)
                yield Ratio(title, label, float(ratio), target, verdict == "met")


def data_rows(ratios: list[Ratio]) -> Iterator[str]:
    """The rows that plot.gnuplot describes, with one for each table's title."""
    title = None
    for ratio in ratios:
        if ratio.title != title:
            title = ratio.title
            yield f"title\t{title}\t1\t1\t-"
        speed, target = ratio.speeds()
        kind = "met" if ratio.met else "missed"
        yield f"{kind}\t{ratio.label}\t{speed}\t{target}\t{ratio.ratio:.2f}  ({ratio.target})"


def draw(rows: list[str]) -> bytes:
    widest = max(len(row.split("\t")[1]) for row in rows)
    script = ["$data << END", *rows, "END", f"widest = {widest}", SCRIPT.read_text("utf-8")]
    return subprocess.check_output(["gnuplot"], input="\n".join(script).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a Markdown file")
    parser.add_argument("plot", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    try:
        rows = list(data_rows(list(read_ratios(arguments.tables.read_text("utf-8")))))
        if not rows:
            print(f"No plot: no ratio in {arguments.tables} has a target.", file=sys.stderr)
            return
        arguments.plot.write_bytes(draw(rows))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot draw {arguments.tables}: {error}")


if __name__ == "__main__":
    main()
