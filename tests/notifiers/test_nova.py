"""Against a stand-in that answers as Nova's and Keystone's APIs do."""

import dataclasses

import pytest

from neutron_ovn_migration import (
    BatchRejectedError,
    DeliveryError,
    MigrationEvent,
    Outcome,
)
from neutron_ovn_migration.conf.configuration import read_files
from tests.support.http import SERVER, keystone_token

READY = MigrationEvent(
    port="p",
    chassis="dst",
    outcome=Outcome.READY,
    reason="",
    status="completed",
    device_id=SERVER,
    device_owner="compute:nova",
)


def event(**changes):
    return dataclasses.replace(READY, **changes)


@pytest.fixture
def nova(config, recorder):
    def build(text=None):
        text = "[ovn_migration]\nnotifiers = nova\n" + (text or recorder.nova_config())
        return read_files([config(text)]).notifiers()["nova"]

    return build


def with_codes(request, **codes):
    events = [e | {"code": codes.get(e["tag"], 200)} for e in request.body["events"]]
    return 207, {"events": events[::-1]}


def test_one_request_holds_exactly_what_nova_accepts(nova, recorder):
    assert not nova().notify([READY, event(port="q", status="failed")])
    (request,) = recorder.requests
    assert request.path == "/v2.1/os-server-external-events"
    common = {"name": "network-vif-plugged", "server_uuid": SERVER}
    assert request.body == {
        "events": [
            common | {"tag": "p", "status": "completed"},
            common | {"tag": "q", "status": "failed"},
        ]
    }


@pytest.mark.parametrize(
    "changes",
    [
        {"device_id": None},
        {"device_id": "not-a-uuid"},
        {"device_owner": "network:dhcp"},
        {"device_owner": ""},
        {"status": None},
    ],
)
def test_what_is_not_for_nova_is_skipped(nova, recorder, changes):
    assert not nova().notify([event(**changes)])
    assert not recorder.requests


def test_each_code_of_a_207_is_read(nova, recorder):
    recorder.answer = lambda request: with_codes(request, gone=404, hostless=422)
    failed = nova().notify([READY, event(port="gone"), event(port="hostless")])
    assert {f.event.port: f.retry for f in failed} == {"gone": False, "hostless": True}
    assert "admin role" in failed[0].reason


@pytest.mark.parametrize(
    ("status", "retry"),
    [(207, True), (401, True), (403, False), (404, False), (429, True), (503, True)],
)
def test_only_what_may_pass_is_retried(nova, recorder, status, retry):
    recorder.answer = lambda request: status
    (failure,) = nova().notify([READY])
    assert failure.retry == retry
    assert str(status) in failure.reason


def test_a_400_has_the_batch_split(nova, recorder):
    recorder.answer = lambda request: 400
    with pytest.raises(BatchRejectedError):
        nova().notify([READY])


def test_a_nova_that_is_down_may_pass(nova, recorder):
    notifier = nova(recorder.nova_config().replace("//", "//user:hunter2@"))
    recorder.close()
    with pytest.raises(DeliveryError, match="cannot call Nova") as caught:
        notifier.notify([READY])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("roles", "ending"),
    [(["service"], "hides other projects' servers from it"), (["admin"], "it is gone")],
)
def test_a_404_names_a_missing_role(nova, recorder, caplog, roles, ending):
    caplog.set_level("DEBUG")
    recorder.answer = lambda request: (
        (201, keystone_token(roles, recorder.url))
        if request.path == "/v3/auth/tokens"
        else with_codes(request, p=404)
    )
    notifier = nova(
        f"[nova]\nauth_type = v3password\nauth_url = {recorder.url}/v3\n"
        "user_id = nova\npassword = a-secret-word\nproject_id = service\n"
        "region_name = east\nendpoint_type = internal\n"
    )
    (failure,) = notifier.notify([READY])
    assert failure.reason.endswith(ending)
    assert ("lacks the admin role" in failure.reason) == ("admin" not in roles)
    assert recorder.requests[-1].path == "/east/os-server-external-events"
    assert recorder.requests[-1].headers["X-Auth-Token"] == "a-secret-token"
    assert "a-secret" not in caplog.text
