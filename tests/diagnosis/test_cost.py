"""What the commands ask of the databases."""

import pytest

from neutron_ovn_migration.ovn.schema import NORTHBOUND
from neutron_ovn_migration.ovsdb import reader
from neutron_ovn_migration.ovsdb.cluster import Prefer, connect
from tests.support.command import remotes, run
from tests.support.meter import Meter


@pytest.mark.parametrize("count", [1, 3, 4, 30])
def test_every_way_of_finding_rows_finds_the_same(sim, monkeypatch, count):
    monkeypatch.setattr(reader, "_EQUALITIES_A_REQUEST", 7)
    names = [f"vm{n}" for n in range(40)]
    sim.add_ports(*names, external_ids={"k": "v"})
    wanted = [*names[: count - 1], "missing"]
    with sim.nb._connect() as client:
        nb = reader.Reader(client, None)
        for function in ("==", "includes"):
            conditions = [["name", function, name] for name in wanted]
            rows = nb.any_of("Logical_Switch_Port", ["name"], conditions)
            assert sorted(row["name"] for row in rows) == sorted(wanted[:-1])


def test_the_bytes_follow_the_ports_that_are_named(sim):
    named = [f"vm{n}" for n in range(30)]
    sim.add_ports(*named, on="src")
    sim.request(named[:25], "src", "dst")

    def cost(*words):
        with Meter(sim.nb) as nb, Meter(sim.sb) as sb:
            done = run(*words, "--observe", 0, "--nb", nb.remote, "--sb", sb.remote)
        assert done.returncode == 0, done.stdout
        return nb.bytes + sb.bytes

    commands = (["check", *named, "--to", "dst"], ["status"])
    small = [cost(*words) for words in commands]
    sim.add_ports(*(f"idle{n}" for n in range(1000)), on="src")
    assert [cost(*words) for words in commands] == pytest.approx(small, rel=0.02)


def test_whole_reads_go_to_a_follower(ovn_lab_factory):
    lab = ovn_lab_factory((), members=3)
    lab.add_ports(*(f"vm{n}" for n in range(300)))
    leader = lab.nb.leader()
    with Meter(leader) as counted:
        others = [server.remote for server in lab.nb.servers if server is not leader]
        members = ",".join([counted.remote, *others])
        with connect(members, NORTHBOUND, 5, None, prefer=Prefer.FOLLOWER) as client:
            assert str(client.remote) in others
        flags = ["--observe", 0, "--nb", members, "--sb", lab.sb.remote]
        assert run("audit", *flags).returncode == 0
    assert counted.bytes < 5000


def test_a_long_watch_outlasts_the_servers_probes(sim):
    tcp = ["--nb", sim.nb.leader().listen("tcp"), "--sb", sim.sb.leader().listen("tcp")]
    done = run("explain", "p", "--observe", 11, *tcp)
    assert (done.returncode, done.stderr) == (0, "")
    assert "inactivity probe" not in sim.nb.leader().log.read_text()


def test_a_near_name_is_searched_once_for_all_ports_of_a_lost_host(sim, monkeypatch):
    from neutron_ovn_migration.cli.main import _run
    from neutron_ovn_migration.diagnosis.rules import case

    sim.add_ports("a", "b")
    sim.request(["a", "b", "p"], "gone")
    searched = []
    monkeypatch.setattr(case, "near_names", lambda name, _: searched.append(name) or [])
    assert _run(["audit", "--observe", "0", *remotes(sim)]) == 1
    assert searched == ["gone"]
