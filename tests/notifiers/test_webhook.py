import time

import pytest

from neutron_ovn_migration import DeliveryError, MigrationEvent, Outcome
from neutron_ovn_migration.notifiers.log import LogNotifier
from neutron_ovn_migration.notifiers.webhook import WebhookNotifier

ODD = 'p"\n\x1b[2J<é>'
EVENTS = [MigrationEvent(port=ODD, chassis="c", outcome=o, reason="r") for o in Outcome]


@pytest.mark.parametrize("status", [200, 202, 204])
def test_all_four_outcomes_are_posted(recorder, status):
    recorder.answer = lambda request: status
    WebhookNotifier(recorder.url, token="t").notify(EVENTS)
    assert recorder.requests[0].headers["Authorization"] == "Bearer t"
    assert [(e["port"], e["chassis"], e["outcome"]) for e in recorder.accepted] == [
        (ODD, "c", name) for name in ("ready", "unverified", "cancelled", "timed_out")
    ]


@pytest.mark.parametrize("status", [302, 400, 404, 500])
def test_any_other_answer_fails(recorder, status):
    recorder.answer = lambda request: status
    with pytest.raises(DeliveryError, match=str(status)):
        WebhookNotifier(recorder.url).notify(EVENTS)


def test_silence_fails_without_naming_the_url(recorder):
    recorder.answer = lambda request: time.sleep(1) or 200
    with pytest.raises(DeliveryError) as caught:
        WebhookNotifier(f"{recorder.url}/secret", timeout=0.05).notify(EVENTS)
    assert str(caught.value) == "no answer (ReadTimeout)"


def test_names_stay_text_in_the_log(caplog):
    caplog.set_level("INFO")
    LogNotifier().notify(EVENTS)
    assert [message.isprintable() for message in caplog.messages] == [True] * 4
