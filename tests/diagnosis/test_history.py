"""`timeline`'s rows for servers, and its totals."""

import json

import pytest

from neutron_ovn_migration.diagnosis import history, page, timelines
from tests.support.command import run, the_one_error

#: 2026-12-01T00:00Z
START, DAY = 1796083200, 86400


def lines(server, port, at, to="hv2", ending="the migration finished", **measured):
    common = {"port": port, "chassis": f"id-of-{to}", "host": to}
    route = {"server": server, "source_host": "hv1"}
    yield common | route | {"stage": "requested", "at": at}
    yield common | {"stage": "acknowledged", "at": at + 1}
    if measured:  # The engine's line, and the agent's.
        yield from [common | route | {"stage": "measured", "at": at + 8} | measured] * 2
    if ending:
        yield common | route | {"stage": "ended", "at": at + 10, "detail": ending}


@pytest.fixture
def timeline(tmp_path):
    found = [
        *lines("web", "p1", START, gap=0.2, carried=5, lost=0),
        *lines("web", "p2", START + 1, gap=0.4, carried=2, lost=1),
        *lines("web", "p1", START + DAY, ending="the migration was rolled back"),
        *lines(
            "db", "p3", START + DAY, gap=3.0, carried=0, lost=None, problem="unbound"
        ),
        *lines("db", "p3", START + 2 * DAY, "hv3", gap=0.1, carried=1, lost=0),
        *lines("old", "p4", START + 2 * DAY, ending=None),
    ]
    (log := tmp_path / "log").write_text(
        "".join(f"timeline {json.dumps(x)}\n" for x in found)
    )
    return lambda *flags: run("timeline", log, *flags, TZ="UTC")


def test_a_server_has_one_row_for_each_migration(timeline):
    keys = ("server", "destination", "ending", "gap", "carried", "lost", "seconds")
    rows = json.loads(timeline("--json").stdout)["servers"]
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("web", "hv2", "finished", 0.4, 7, 1, 11),
        ("web", "hv2", "rolled back", None, None, None, 10),
        ("db", "hv2", "broken", 3.0, 0, None, 10),
        ("db", "hv3", "finished", 0.1, 1, 0, 10),
        ("old", "hv2", "unfinished", None, None, None, None),
    ]
    _, first, *_, note = timeline().stdout.splitlines()
    assert first.split() == [
        "2026-12-01",
        "00:00:00",
        "web",
        "hv1",
        "hv2",
        "ready",
        "finished",
        "11.0",
        "7",
        "1",
        "0.40",
    ]
    assert "upper bound" in note


def test_the_totals_of_a_period(timeline):
    assert timeline("--summary").stdout.splitlines()[:3] == [
        "Migrations: 5 (2 finished, 1 rolled back, 1 broken, 1 unfinished)",
        "Connections: 8 carried, 1 lost; not counted in 1",
        "Gap: median 0.40 s of 3, worst 3.00 s (db)",
    ]
    for since, count in (
        ("2026-12-02", 4),
        ("2026-12-02T02:00+01:00", 2),
        ("2027-01-01", 0),
    ):
        done = timeline("--summary", "--json", "--since", since)
        assert json.loads(done.stdout)["summary"]["migrations"] == count


def test_a_date_that_is_none(timeline):
    assert "'last month' is not a date" in the_one_error(
        timeline("--since", "last month"), 2
    )


def test_a_log_that_is_missing_does_not_join_two_migrations():
    def endings(*found):
        parsed = timelines.read_lines(f"timeline {json.dumps(line)}" for line in found)
        return [row.ending for row in history.by_server(timelines.migrations(parsed))]

    failed = list(lines("web", "p", START, ending="the migration was rolled back"))
    before, after = (
        [line for line in lines("web", "p", at, gap=0.1) if line["stage"] == "measured"]
        for at in (START - DAY, START + DAY)
    )
    assert endings(*before, *failed, *after) == ["finished", "rolled back", "finished"]


@pytest.mark.parametrize("mended", [False, True])
def test_the_page_marks_only_what_the_table_calls_broken(mended):
    found = lines("web", "p1", START, problem="unbound", mended=mended)
    ports = timelines.migrations(timelines.Line(**each) for each in found)
    (row,) = history.by_server(ports)
    assert row.ending == ("finished" if mended else "broken")
    assert ('<tr class="bad">' in page.render(ports)) != mended
