"""Migrations as one self-contained HTML page: a row each, and a bar a stage."""

import collections
import html
import itertools
import math
import time
from collections.abc import Iterator, Sequence

from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.diagnosis.timelines import Migration
from neutron_ovn_migration.readiness.rule.timeline import MEASURED

#: What is waited for after each stage, and its colour. The colours stay apart
#: for readers with the common kinds of colour blindness.
_WAITS = {
    "claim": ("#9aa5b1", "for the claim"),
    "northd": ("#e69f00", "for the bump and northd"),
    "flows": ("#0072b2", "for the destination and peers"),
    "delivery": ("#cc79a7", "for delivery"),
    "guest": ("#009e73", "for the guest"),
    "end": ("#b7e4d3", "for the manager to finish"),
    "stuck": ("#d55e00", "after a timeout"),
}
_AFTER = {
    "requested": "claim",
    "claimed": "northd",
    "bumped": "flows",
    "held": "flows",
    "acknowledged": "delivery",
    "unverified": "delivery",
    "notified": "guest",
    "activated": "end",
    "promoted": "end",
    "cancelled": "end",
    "timed_out": "stuck",
}
_STYLE = """
body { font: 14px/1.4 system-ui, sans-serif; margin: 1.5rem; color: #1f2933 }
h1 { font-size: 1.3rem; margin: 0 }
p, ul { margin: .4rem 0; padding: 0 }
.key li { display: inline-block; margin-right: 1rem }
.key i { display: inline-block; width: .9em; height: .9em; margin-right: .3em }
.trouble li { margin-left: 1.2rem; overflow-wrap: anywhere }
table { width: 100%; border-collapse: collapse; table-layout: fixed; margin-top: .8rem;
  font-size: 11px; line-height: 12px }
th { text-align: left; position: sticky; top: 0; background: #fff; z-index: 1 }
td, th { padding: 0 .5em 0 0; white-space: nowrap; overflow: hidden;
  text-overflow: ellipsis }
tbody tr:hover { background: #eef2f6 }
.bad, .trouble { color: #a83c00 }
.bad { font-weight: 600 }
.track { position: relative; height: 10px }
th .track { height: 16px }
.track > * { position: absolute; top: 0; height: 100%; min-width: 1px }
.track b { border-left: 1px solid #9aa5b1; padding-left: 2px; font-weight: 400 }
"""
_MOST_LISTED = 10


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def render(migrations: Sequence[Migration]) -> str:
    times = [at for migration in migrations for at in migration.stages.values()]
    start, end = min(times), max(times)
    span = max(end - start, 0.001) * 1.02
    counts = collections.Counter(m.outcome or "no outcome" for m in migrations)
    summary = ", ".join(
        f"{count} {_text(name)}" for name, count in counts.most_common()
    )
    began = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(start))
    key = "".join(
        f'<li><i style="background:{colour}"></i>{label}</li>'
        for colour, label in _WAITS.values()
    )
    stuck = [m for m in migrations if m.outcome == "timed_out"]
    trouble = "".join(
        f"<li>{_text(m.port)}: {_text(m.reason)}</li>" for m in stuck[:_MOST_LISTED]
    )
    rows = "\n".join(_row(migration, start, end, span) for migration in migrations)
    width = min(max(len(printable(m.port)) for m in migrations), 38) + 3
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'">
<title>Migrations from {began}</title>
<style>{_STYLE}</style>
<h1>Migrations: {len(migrations)} in {end - start:.1f} s</h1>
<p>From {began}: {summary}. Point at a bar for its time.</p>
<ul class="trouble">{trouble}</ul>
<ul class="key"><li>Waiting</li>{key}</ul>
<table>
<thead><tr><th style="width:{max(width, 8)}ch">Port<th style="width:14ch">To
<th style="width:13ch">Outcome<th style="width:9ch">Wait
<th><div class="track">{"".join(_ticks(span))}</div></thead>
<tbody>
{rows}
</tbody>
</table>
</html>
"""


def _ticks(span: float) -> Iterator[str]:
    scale = 10 ** math.floor(math.log10(span / 10))
    step = next(scale * n for n in (1, 2, 5, 10) if span / (scale * n) <= 10)
    for n in range(math.ceil(0.96 * span / step)):
        yield f'<b style="left:{100 * n * step / span:.2f}%">{n * step:g} s</b>'


def _row(migration: Migration, start: float, end: float, span: float) -> str:
    stages = {k: at for k, at in migration.stages.items() if k != MEASURED}
    if migration.outcome in ("timed_out", "cancelled"):
        stages.pop("notified", None)  # No guest follows that news.
    points = sorted(stages.items(), key=lambda point: point[1])
    bars = []
    for (stage, at), (_, until) in itertools.pairwise([*points, ("", end)]):
        if stage == "ended" or (stage == points[-1][0] != "held" and "held" in stages):
            break
        colour, label = _WAITS[_AFTER.get(stage, "end")]
        bars.append(
            f'<i style="left:{100 * (at - start) / span:.3f}%;'
            f'width:{100 * (until - at) / span:.3f}%;background:{colour}" '
            f'title="{until - at:.3f} s {_text(label)}"></i>'
        )
    done = "acknowledged" if migration.outcome == "ready" else migration.outcome
    began = stages.get("claimed", stages.get("held"))
    wait = f"{stages[done] - began:.2f} s" if done in stages and began else ""
    problem = migration.arrival.problem if migration.arrival else ""
    is_broken = migration.arrival and migration.arrival.is_broken
    bad = ' class="bad"' if migration.outcome != "ready" or is_broken else ""
    note = _text("; ".join(filter(None, (migration.reason, migration.ending, problem))))
    return (
        f'<tr{bad}><td title="{_text(migration.port)}">{_text(migration.port)}'
        f'<td title="{_text(migration.chassis)}">'
        f"{_text(migration.host or migration.chassis)}"
        f'<td title="{note}">{_text(migration.outcome or "no outcome")}<td>{wait}'
        f'<td><div class="track">{"".join(bars)}</div>'
    )
