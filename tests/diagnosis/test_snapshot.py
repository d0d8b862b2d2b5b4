import json
from pathlib import Path

import pytest

from neutron_ovn_migration import ConfigError
from neutron_ovn_migration.diagnosis import snapshot
from neutron_ovn_migration.diagnosis.rules import questions
from neutron_ovn_migration.diagnosis.rules.case import Case

#: As version 1 wrote it. It must open in every later release; never regenerate it.
STORED = Path(__file__).parents[1] / "functional/data/snapshot-v1.json"
TEXT = STORED.read_text()


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        json.dumps(json.loads(TEXT), indent=4).replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_version_1_opens_whole_however_it_was_saved(config, tmp_path, content):
    evidence = snapshot.load(config(content))
    case = Case(evidence)
    findings = questions.explain(case, case.port("vm"))
    assert [finding.code for finding in findings] == ["chassis-behind", "not-activated"]
    assert "other-rows" in questions.unseen(case, ())
    snapshot.save(evidence, again := str(tmp_path / "again.json"))
    assert_contains(json.loads(Path(again).read_text()), json.loads(TEXT))


def assert_contains(new, old):
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_contains(*pair)
    else:
        assert new == old


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[: len(TEXT) // 2], "cut off"),
        ("", "not a snapshot"),
        ("[1]", "not a snapshot"),
        ('{"x": ' + "[" * 100_000, "not a snapshot"),
        (b"\x1f\x8b\x08\xff", "not a snapshot"),
        ('{"format": "other", "version": 1}', "not a snapshot"),
        (TEXT.replace('"version":1', '"version":2'), "version 2"),
        (TEXT.replace('"steady":true', '"steady":"yes"'), r"ports\[0\].steady"),
    ],
    ids=range(8),
)
def test_refusals(config, content, cause):
    with pytest.raises(ConfigError, match=cause):
        snapshot.load(config(content))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with open(path := tmp_path / "huge", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ConfigError, match="over 128 MiB"):
        snapshot.load(str(path))
