"""Tables and findings: in colour on a terminal, as plain text in a pipe."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli.common import print_json
from neutron_ovn_migration.core.text import printable

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.rules.evidence import Driver
    from neutron_ovn_migration.diagnosis.rules.findings import Finding

_STYLES = {"error": "bold red", "warning": "yellow", "info": "cyan"}
#: The columns that say what a server has suffered.
SUFFERED = ("Carried", "Lost", "Gap")
GAP_NOTE = "A gap is in seconds, and is an upper bound: an idle guest inflates it."


def number(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def line(*parts: str | tuple[str, str], indent: int = 0) -> None:
    """Print parts, each a text or a text and its style. None is read as markup."""
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    pairs = [(printable(text), style) for text, style in pairs]
    if not sys.stdout.isatty():
        print(" " * indent + "".join(text for text, _ in pairs))
        return
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    Console().print(Padding(Text.assemble(*pairs), (0, 0, 0, indent), expand=False))


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], right: bool = False
) -> None:
    """Print a table. With `right`, all columns but the first align to the right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    if not sys.stdout.isatty():
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for label, *rest in cells:
            aligned = map(str.rjust if right else str.ljust, rest, widths[1:])
            print("  ".join([label.ljust(widths[0]), *aligned]).rstrip())
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(cells[0]):
        aligned_right = right and index > 0
        shown.add_column(
            Text(title), justify="right" if aligned_right else "left", overflow="fold"
        )
    for row in cells[1:]:
        shown.add_row(*(Text(c, _STYLES.get(c.partition(":")[0], "")) for c in row))
    Console().print(shown)


def driver(state: "Driver | None") -> None:
    if not state:
        return
    said = "not attached"
    if state.attached:
        verb = "runs" if state.engine_works else "does not work; it was last started"
        said = (
            f"attached, and its engine {verb} on {state.server or 'an unknown server'}"
        )
    line((f"Neutron driver: {said}", "dim"))


def report(
    findings: Sequence["Finding"],
    unseen: Mapping[str, str],
    as_json: Mapping[str, object] | None,
    name_ports: bool = True,
) -> int:
    """Print the findings, in JSON with these other keys if given. Returns the exit code."""
    if as_json is not None:
        listed = [dataclasses.asdict(finding) for finding in findings]
        print_json({**as_json, "findings": listed, "unseen": unseen})
    else:
        for finding in findings:
            show_finding(finding, name_ports)
        if not findings:
            line(("Nothing is wrong in what could be seen.", "green"))
        if unseen:
            print()
        for layer, why in unseen.items():
            line((f"Not seen: {layer} ({why})", "dim"))
    return int(any(finding.severity == "error" for finding in findings))


def show_finding(finding: "Finding", name_port: bool) -> None:
    print()
    subject = finding.port or finding.vm
    port = f" {subject}" if name_port and subject else ""
    line((f"{finding.severity}: {finding.code}", _STYLES[finding.severity]), port)
    line((finding.summary, "bold"), indent=2)
    for fact in finding.evidence:
        line(f"- {fact}", indent=2)
    if finding.fix:
        line(("Next: ", "green"), finding.fix, indent=2)
