"""What `check` says of particular releases of OVN."""

import pytest

from neutron_ovn_migration.diagnosis.rules import release_rules
from tests.support.diagnosis import ask

RELEASES = (
    "23.03.1 23.09.6 24.03.5 24.03.6 24.03.7 24.03.8 24.03.9 24.09.2 24.09.3 25.03.0 "
    "25.03.1 25.03.2 25.03.3 25.09.0 25.09.1 25.09.3 25.09.4 26.03.1 26.03.2 unknown"
)


@pytest.mark.parametrize(
    ("fault", "affected"),
    [
        (release_rules.FIGHTS_OVER_SUBPORTS, "23.03.1 23.09.6 24.03.5 24.09.2"),
        (
            release_rules.RECOMPUTES_AT_A_BUMP,
            "24.03.7 24.03.8 25.03.2 25.03.3 25.09.1 25.09.3 26.03.1",
        ),
    ],
)
def test_the_releases_that_have_a_fault(fault, affected):
    assert list(filter(fault.is_in, RELEASES.split())) == affected.split()


def test_check_goes_by_the_hosts_own_release_and_setting(sim):
    sim.add_subports("p", "sub")
    sim.nbctl("--wait=sb", "sync")
    sim.northd.kill()

    def found(northd, **hosts):
        option = f"options:northd_internal_version={northd}-20.33.0-76.8"
        sim.nbctl("set", "NB_Global", ".", option)
        for name, release in hosts.items():
            key = f'external_ids:"ovn-migration:ovn-version"={release}'
            sim.sbctl("set", "Chassis_Private", name, key)
        report = ask(sim, "check", "--to", "dst", "p", observe=0)
        codes = [each["code"] for each in report["of_release"]]
        return codes + [
            code for code in report["codes"] if code == "subports-will-flap"
        ]

    assert found("26.03.2") == []
    assert found("26.03.1") == ["bump-may-recompute"]
    assert found("25.03.0") == ["request-may-be-overlooked"]
    assert found("25.03.0", dst="26.03.2") == []
    assert found("26.03.2", dst="25.03.0") == ["request-may-be-overlooked"]
    sim.sbctl("set", "Chassis", "dst", "other_config:ovn-monitor-all=true")
    assert found("26.03.2") == []
    assert found("26.03.2", src="24.03.5") == ["subports-will-flap"]
