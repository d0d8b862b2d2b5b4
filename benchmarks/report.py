"""The results as a table and as a picture."""

import textwrap
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def table(results: list[dict]) -> str:
    lines = ["| Figure | Measured | Target | |", "| --- | --- | --- | --- |"]
    for result in results:
        target = (
            ""
            if result["target"] is None
            else f"{'≥' if result['at_least'] else '≤'} {result['target']:g}"
        )
        verdict = {True: "met", False: "**missed**", None: ""}[result["met"]]
        lines.append(
            f"| {result['name']} | {result['value']:.3g} | {target} | {verdict} |"
        )
    return "\n".join(lines) + "\n"


def plot(results: list[dict], path: Path) -> None:
    """A box for each contender: its range, quartiles and median."""
    timed = [result for result in results if "seconds" in result["details"]]
    if not timed:
        return
    matplotlib.rc("font", size=8)
    rows = (len(timed) + 1) // 2
    figure = Figure((11, 1.7 * rows), layout="constrained")
    for number, result in enumerate(timed, 1):
        axes = figure.add_subplot(rows, 2, number)
        names = {
            "whislo": "min",
            "q1": "q1",
            "med": "median",
            "q3": "q3",
            "whishi": "max",
        }
        boxes = [
            {"label": label}
            | {key: 1000 * figures[name] for key, name in names.items()}
            for label, figures in reversed(result["details"]["seconds"].items())
        ]
        axes.bxp(boxes, orientation="horizontal", showfliers=False, widths=0.6)
        axes.set(title=textwrap.fill(_subject(result["name"]), 65), xlabel="ms", xlim=0)
    figure.savefig(path, dpi=100)


def _subject(name: str) -> str:
    """A name ends in its ratio or unit, while the boxes show times."""
    return name.removesuffix(", seconds") if "bindings" in name else name.split(":")[0]
