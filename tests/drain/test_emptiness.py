"""Exit 0 means empty, whatever Nova and the proxy before it answer."""

import itertools
import time

import pytest

from neutron_ovn_migration.drain import mover
from tests.drain.nova import HOST, TASK


def states(document):
    return {each["name"]: each["state"] for each in document["servers"]}


def times(count, applies, answer):
    """Answer so many of the requests that `applies` picks. It keeps their times."""

    def meddle(method, path):
        if applies(method, path) and len(meddle.at) < count:
            meddle.at.append(time.monotonic())
            return answer
        return None

    meddle.at = []
    return meddle


def requests_to_move(recorder):
    return [each.status for each in recorder.requests if each.path.endswith("/action")]


@pytest.mark.parametrize("count", [3, 10**6])
def test_a_404_is_not_believed(cloud, recorder, count):
    path = f"/v2.1/servers/{cloud.servers['b']['id']}"
    recorder.meddle = times(count, lambda _, asked: asked == path, (404, b"not found"))
    assert states(cloud.drain("src", code=0))["b"] == "moved"
    assert cloud.hosts()["b"] != "src"


def test_a_server_that_is_deleted_has_gone(cloud, recorder):
    recorder.meddle = lambda *_: (
        cloud.migrations and "c" in cloud.servers and cloud.delete("c")
    )
    assert states(cloud.drain("src", code=0))["c"] == "gone"


def test_servers_that_come_back_or_arrive_are_moved_too(cloud, recorder):
    def meddle(method, path):
        if path.endswith("/action") and len(cloud.migrations) == 2:
            cloud.place("a", "src")
            cloud.boot("d")

    recorder.meddle = meddle
    assert set(states(cloud.drain("src", code=0)).items()) == {
        (n, "moved") for n in "abcd"
    }
    assert "src" not in cloud.hosts().values()


def test_a_hidden_host_attribute_is_named(cloud, recorder):
    hidden = [{k: v for k, v in s.items() if k != HOST} for s in cloud.servers.values()]
    recorder.pages["/v2.1/servers/detail"] = {"servers": hidden}
    assert "which host a server is on" in cloud.drain("src", code=2)["error"]


@pytest.mark.parametrize("witness", ["OVN", "the hypervisor"])
def test_a_server_that_the_list_leaves_out_is_found(cloud, recorder, witness):
    recorder.pages["/v2.1/servers/detail"] = {"servers": []}
    cloud.boot("off", status="SHUTOFF", has_port=witness == "OVN")
    if witness != "OVN":
        guests = [{"uuid": cloud.servers["off"]["id"]}]
        host = {"hypervisor_hostname": "src.example.org", "servers": guests}
        recorder.pages["/v2.1/os-hypervisors"] = {"hypervisors": [host]}
    assert states(cloud.drain("src", code=1))["off"] == "unmovable"


@pytest.mark.parametrize(("host", "code"), [("src", 3), ("other", 0)])
def test_a_cell_that_does_not_answer(cloud, recorder, host, code):
    def meddle(*_):
        if len(cloud.migrations) == 3:
            cloud.services[host]["status"] = "UNKNOWN"

    recorder.meddle = meddle
    document = cloud.drain("src", "--to", "dst", code=code)
    assert document["empty"] == (code == 0)


@pytest.mark.parametrize(
    ("status", "task", "migration", "route", "reason"),
    [
        ("VERIFY_RESIZE", None, "finished", ("other", "dst"), "yet to be confirmed"),
        (
            "MIGRATING",
            "migrating",
            "running",
            ("dst", "other"),
            "on its way to this host",
        ),
        ("ACTIVE", None, "confirmed", ("other", "dst"), None),
        ("ACTIVE", None, "running", ("other", "dst"), None),
    ],
)
def test_what_another_hosts_server_still_needs(
    cloud, status, task, migration, route, reason
):
    cloud.boot("far", "dst")
    cloud.show("far", status, task, "dst")
    cloud.record("far", migration, *route, ago=3600)
    document = cloud.drain("other", code=1 if reason else 0)
    assert [reason in each["reason"] for each in document["servers"]] == (
        [True] if reason else []
    )


@pytest.mark.parametrize("fault", ["a 404", "a silent cell", "hidden hosts"])
def test_an_unconfirmed_resize_is_found_all_the_same(cloud, recorder, fault):
    cloud.boot("far", "dst", "VERIFY_RESIZE")
    route = (None, None) if fault == "hidden hosts" else ("other", "dst")
    cloud.record("far", "finished", *route)

    def meddle(_, path):
        if fault == "a 404" and path.endswith(cloud.servers["far"]["id"]):
            return 404, {}
        is_silent = fault == "a silent cell" and "instance_uuid" in recorder.query
        return (200, {"migrations": []}) if is_silent else None

    recorder.meddle = meddle
    assert states(cloud.drain("other", code=1)) == {"far": "unmovable"}


def test_a_port_that_is_still_bound_there_counts(cloud):
    cloud.show("a", "ERROR", None, "dst")
    assert "is bound to this host" in cloud.drain("src", code=1)["servers"][0]["reason"]


def test_a_request_that_never_reaches_the_conductor_does_not_hang_it(
    cloud, recorder, monkeypatch
):
    monkeypatch.setattr(mover, "_HALFWAY_FOR", 0.5)
    recorder.answer = lambda _: cloud.show("a", "MIGRATING", "migrating", "src") or 202
    assert states(cloud.drain("src", code=1))["a"] == "stuck"


@pytest.mark.parametrize("answer", [(429, {}), (503, {}), (200, b"<html>"), (404, b"")])
def test_reads_that_fail_now_and_then_are_tried_again(cloud, recorder, answer):
    count = itertools.count()

    def meddle(method, path):
        # A 404 for one server or port is an answer.
        applies = method == "GET" and (answer[0] != 404 or path.count("/") < 3)
        return answer if applies and next(count) % 7 == 0 else None

    recorder.meddle = meddle
    assert set(states(cloud.drain("src", "--parallel", 3, code=0)).values()) == {
        "moved"
    }


@pytest.mark.parametrize(("count", "code"), [(2, 0), (100, 3)])
def test_the_last_list_is_tried_again_with_back_off(cloud, recorder, count, code):
    def is_last(_, path):
        return path.endswith("/detail") and cloud.migrations

    recorder.meddle = times(count, is_last, (503, {}))
    assert cloud.drain("src", code=code)["empty"] == (code == 0)
    assert 2 <= len(recorder.meddle.at) < 20


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_that_nova_did_not_take_is_sent_again(cloud, recorder, status):
    answer = (status, {}, {"Retry-After": "1"})
    recorder.meddle = times(1, lambda method, _: method == "POST", answer)
    cloud.drain("src", code=0)
    assert requests_to_move(recorder) == [status, 202, 202, 202]
    assert recorder.requests[1].at >= recorder.meddle.at[0] + 1


def test_one_that_it_took_is_not(cloud, recorder):
    act = recorder.answer
    recorder.answer = lambda request: act(request) and 504
    cloud.drain("src", code=0)
    assert requests_to_move(recorder) == [504] * 3


def test_one_that_it_never_takes_fails_with_novas_words(cloud, recorder):
    answer = (429, {"overLimit": {"message": "Slow down"}})
    recorder.meddle = times(100, lambda method, _: method == "POST", answer)
    first, *rest = cloud.drain("src", code=1)["servers"]
    assert (first["state"], [each["state"] for each in rest]) == (
        "failed",
        ["planned"] * 2,
    )
    assert "429" in first["reason"]
    assert "Slow down" in first["reason"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("refused", "Nova refused: Instance is locked"),
        ("has an accelerator", "Forbidden with accelerators"),
        ("no host", "No valid host was found."),
    ],
)
def test_a_server_that_nova_will_not_move_stops_nothing(cloud, fault, reason):
    cloud.faults["a"] = fault
    document = cloud.drain("src", code=1)
    assert states(document) == {"a": "unmovable", "b": "moved", "c": "moved"}
    assert reason in document["servers"][0]["reason"]


def test_a_policy_that_forbids_migrations_stops_it(cloud, recorder):
    answer = (403, {"forbidden": {"message": "Policy doesn't allow it."}})
    recorder.meddle = times(100, lambda method, _: method == "POST", answer)
    assert set(states(cloud.drain("src", code=2)).values()) == {"planned"}
    assert requests_to_move(recorder) == [403]


def test_after_a_failure_it_goes_on_only_if_told_and_recalls_the_reason(cloud):
    cloud.faults["a"] = "rolled back"
    assert list(states(cloud.drain("src", code=1)).values()) == [
        "failed",
        "planned",
        "planned",
    ]
    document = cloud.drain("src", "--keep-going", "--skip", "c", code=1)
    assert states(document) == {"a": "failed", "b": "moved", "c": "skipped"}
    assert "latest migration of 'a' has failed" in document["log"]


def test_a_leftover_binding_holds_only_its_own_server_back(cloud, recorder):
    recorder.show_port(cloud.servers["b"]["port"], "src", inactive={"dst": "ovs"})
    cloud.drain("src", "--dry-run", code=1)
    document = cloud.drain("src", code=1)
    assert states(document) == {"a": "moved", "b": "unmovable", "c": "moved"}
    assert [each["code"] for each in document["findings"]] == ["leftover-binding"]


@pytest.mark.parametrize("status", ["queued", "preparing"])
def test_a_migration_that_nova_has_forgotten_does_not_hang_it(
    cloud, recorder, monkeypatch, status
):
    monkeypatch.setattr(mover, "_SILENT_FOR", 0.5)
    recorder.answer = lambda _: cloud.leave_at("a", status)
    first, *_ = cloud.drain("src", "--patience", 0.1, code=1)["servers"]
    assert first["state"] == "stuck"
    assert f"has been {status!r}" in first["reason"]


def test_one_that_is_queued_behind_a_busy_one_is_waited_for(
    cloud, recorder, monkeypatch
):
    monkeypatch.setattr(mover, "_SILENT_FOR", 0.5)
    cloud.boot("busy", "dst")
    cloud.record("busy", "completed", "src", "dst", ago=-3600)
    cloud.leave_at("a", "queued")
    ends_at = time.monotonic() + 4

    def meddle(*_):
        if time.monotonic() > ends_at and cloud.hosts()["a"] == "src":
            cloud.place("a", "dst")
            cloud.migrations[1]["status"] = "completed"

    recorder.meddle = meddle
    assert states(cloud.drain("src", "--patience", 0.1, code=0))["a"] == "moved"


@pytest.mark.parametrize("seen_by", ["a read", "the request"])
def test_a_server_whose_task_has_passed_is_tried_again(cloud, recorder, seen_by):
    is_snapshotting = False

    def meddle(method, path):
        nonlocal is_snapshotting
        if cloud.servers["b"]["id"] in path and len(cloud.migrations) == 1:
            is_snapshotting |= seen_by == "a read" or method == "POST"
        elif len(cloud.migrations) == 2:
            is_snapshotting = False
        cloud.servers["b"][TASK] = "image_snapshot" if is_snapshotting else None
        is_refused = method == "POST" and cloud.servers["b"]["id"] in path
        return (409, {}) if is_refused and is_snapshotting else None

    recorder.meddle = meddle
    document = cloud.drain("src", code=0)
    assert "b: unmovable" in document["log"]
    assert set(states(document).values()) == {"moved"}


@pytest.mark.parametrize("flags", [[], ["--keep-going"]])
def test_a_server_that_arrives_is_checked_first(sim, cloud, recorder, flags):
    def meddle(_, path):
        if path.endswith("/action") and not cloud.migrations:
            cloud.boot("d")
            cloud.boot("bare", has_port=False)
            sim.request([cloud.servers["d"]["port"]], "src,dst")

    recorder.meddle = meddle
    document = cloud.drain("src", *flags, code=1)
    assert states(document)["d"] == ("unmovable" if flags else "planned")
    assert "left-multichassis" in [each["code"] for each in document["findings"]]
    assert "'bare' has no port" in document["warnings"][-1]
    assert len(document["warnings"]) == len(set(document["warnings"]))
