"""Nothing else gets in, and whatever fails leaves a migration as it was without us."""

import contextlib
import socket
import time
import uuid

import pytest

from neutron_ovn_migration import rollback_port
from neutron_ovn_migration.chassis.extensions.connections import wire
from neutron_ovn_migration.chassis.extensions.connections.copy import LEASE
from neutron_ovn_migration.chassis.extensions.connections.entries import (
    Entry,
    Key,
    State,
)
from neutron_ovn_migration.chassis.extensions.connections.tables import switch
from neutron_ovn_migration.chassis.extensions.connections.wire import Kind, Message
from neutron_ovn_migration.chassis.switch import messages, openflow
from neutron_ovn_migration.chassis.switch.messages import Field
from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.service.supervisor import in_background
from tests.chassis.connections.world import QUIET_FOR, UDP, World
from tests.support.cookies import SEGMENTS
from tests.support.hook import Hook

STAY = "The connections of port 'vm' stay on 'src': "


def insist(connection):
    """OVN blocks an entry at its opener's next packet, once the cached flows have changed."""
    for _ in range(4):
        connection.client.send(b".")
        time.sleep(0.15)


def test_only_the_connections_themselves_get_in(world):
    world.start_agents()
    kept, cut_early, cut_late = (world.call_out(UDP) for _ in range(3))
    assert all(each.reaches_client() for each in (kept, cut_early, cut_late))
    world.begin()
    world.wait()
    world.revoke(cut_early)
    insist(cut_early)
    world.cut_over()
    assert cut_late.reaches_client(5)
    world.revoke(cut_late)
    insist(cut_late)
    assert not cut_early.reaches_client(QUIET_FOR)
    assert not cut_late.reaches_client(QUIET_FOR)
    assert kept.reaches_client(5)
    with world.vm.namespace.socket(socket.AF_INET, UDP) as unused:
        unused.bind(("", 0))
        assert not world.stranger_gets_in(kept.server.getsockname()[1], unused)
    own_port = kept.client.getsockname()[1]
    kept.client.close()
    with world.vm.namespace.socket(socket.AF_INET, UDP) as same:
        same.bind(("", own_port))
        assert not world.stranger_gets_in(9, same)
        assert world.stranger_gets_in(kept.server.getsockname()[1], same)


def test_a_label_is_carried_and_a_closed_connection_is_not(world):
    rule = ("sg", "from-lport", "1005", "inport == @sg && ip", "allow-related")
    world.lab.nbctl("--label=77", "acl-add", *rule)
    world.lab.settle()
    world.start_agents()
    kept, closed = world.call_out(), world.call_out()
    label = world.entry_of(kept, "src").label
    assert label >> 96 == 77
    world.begin()
    world.wait()
    closed.close()
    time.sleep(1.5)
    world.cut_over()
    world.await_log("carried 1 connections")
    assert [(e.key.source_port, e.label) for e in world.entries()] == [
        (kept.client.getsockname()[1], label)
    ]


def test_a_rollback_leaves_nothing_even_on_a_port_that_stays_plugged(world):
    world.start_agents()
    connections = [world.call_out(), world.call_out(UDP)]
    world.begin()
    world.wait()
    assert world.entry_of(connections[1])
    rollback_port(world.lab.databases, "vm")
    host = world.lab.chassis["dst"]
    wait_until(lambda: not any(SEGMENTS in f for f in host.flows()), timeout=5)
    wait_until(lambda: not world.entries(), "the entries to go", 5)
    assert all(each.reaches_client(5) for each in connections)


def test_nothing_wrong_outlives_the_destinations_agent(world):
    world.start_agents()
    out, into = world.call_out(), world.call_in()
    world.begin()
    world.wait()
    world.kill_agent("dst")
    if world.lab.datapath == "system":
        assert [entry.timeout <= LEASE for entry in world.entries()] == [True, True]
    else:
        assert not world.entries()
    world.cut_over()
    for connection in (out, into):
        assert connection.reaches_server(10)
        assert connection.reaches_client(10)


def test_a_dead_sources_entries_are_withdrawn_until_it_is_back(world):
    world.start_agents()
    datagrams, stream = world.call_out(UDP), world.call_out()
    world.begin()
    world.wait()
    world.kill_agent("src")
    world.await_log(STAY + "its agent does not answer")
    wait_until(lambda: not world.entries(), "the entries to go", 5)
    assert datagrams.reaches_server()
    world.start_agents("src")
    wait_until(lambda: world.log().count("has a full copy") == 2)
    world.cut_over()
    assert datagrams.reaches_client(5)
    assert stream.reaches_client(5)
    assert world.log().count(STAY) == 1


def test_an_agent_that_restarts_after_the_cut_over_copies_nothing(world):
    world.start_agents()
    world.call_out(UDP)
    world.begin()
    world.wait()
    world.vm.resume("dst")
    world.await_contact()
    world.kill_agent("dst")
    world.start_agents("dst")
    world.await_log("activated")
    time.sleep(2)
    assert "full copy" not in world.log()


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("no agent", "it has no agent that carries them"),
        ("deaf tunnel", "its agent does not answer through the tunnel"),
    ],
)
def test_what_cannot_be_carried_is_said_once_and_goes_on(world, fault, why):
    world.start_agents("dst")
    if fault == "deaf tunnel":
        world.start_agents("src")
        with channel_of(world, "src") as channel:
            channel.add(
                openflow.Flow(1, 65_000, Field.ETH_TYPE(wire.ETHERTYPE), b"", 0)
            )
            channel.barrier()
    connection = world.call_out()
    world.begin()
    assert world.wait()[0].outcome == "ready"
    world.cut_over()
    world.finish()
    assert connection.reaches_server(5)
    assert world.log().count(STAY + why) == world.log().count("WARNING") == 1


def test_a_port_past_the_limit_goes_on_without_them(as_root, ovn_lab_factory, cleanup):
    world = World(ovn_lab_factory(datapath="netdev"), cleanup)
    world.start_agents()
    limit = switch.SwitchTable.limit
    with world.vm.namespace.socket(socket.AF_INET, UDP) as sender:

        def fill():
            known = {entry.key.destination_port for entry in world.entries("src")}
            for port in list(set(range(1, limit + 2)) - known)[:200]:
                sender.sendto(b".", (world.far.address, port))
            return len(known) > limit

        wait_until(fill, "the entries")
    world.begin()
    assert world.wait()[0].outcome == "ready"
    assert world.log().count(f"{STAY}it has more than the limit of {limit:,}") == 1
    assert not world.entries()


@contextlib.contextmanager
def channel_of(world, host):
    with openflow.connected(f"{world.lab.chassis[host].folder}/br-int.mgmt") as channel:
        yield channel


class Impostor:
    """It speaks the agents' frames on one host, to another."""

    def __init__(self, world, host, to):
        self.channel = world.stack.enter_context(channel_of(world, host))
        vsctl = world.lab.chassis[host].vsctl
        self._tunnel = int(vsctl("get", "Interface", f"ovn-{to}-0", "ofport"))
        (row,) = world.lab.sb.rows(
            "Port_Binding", ["_uuid"], ["logical_port", "==", "vm"]
        )
        self.row = uuid.UUID(row["_uuid"][1]).bytes
        self.channel.listen()
        ours = Field.ETH_TYPE(wire.ETHERTYPE)
        self.channel.add(openflow.Flow(1, 65_000, ours, messages.to_agent(), 0))
        self.channel.barrier()

    def send(self, kind, nonce, number=0, records=(), network=0):
        frame = wire.encode(Message(kind, self.row, nonce, number, records))
        actions = messages.set_field(Field.TUNNEL_ID(network)) + messages.output(
            self._tunnel
        )
        self.channel.packet_out(actions, frame)
        self.channel.barrier()

    def hear(self):
        self.channel.barrier()
        return [wire.decode(frame) for _, frame in self.channel.take_frames(0)]


def pose_as_the_source(world):
    said = 'external_ids:"ovn-migration:connections"=1'
    world.lab.sbctl("set", "Chassis_Private", "src", said)
    return Impostor(world, "src", "dst")


def datagram(source, port):
    far = socket.inet_aton("10.9.9.9")
    return 0, Entry(
        Key(17, socket.inet_aton(source), far, port, 53), far, 53, 0, 0, State.OPEN, 30
    )


def test_only_the_holder_is_believed_and_only_of_the_ports_addresses(world):
    world.start_agents("dst")
    source, third = pose_as_the_source(world), Impostor(world, "peer", "dst")
    world.begin()
    nonce, own = wait_until(source.hear)[0].nonce, world.vm.port.ip
    third.send(Kind.ENTRIES, nonce, 0, (datagram(own, 1),))
    source.send(Kind.ENTRIES, b"guessed!", 0, (datagram(own, 2),))
    source.send(
        Kind.ENTRIES, nonce, 0, (datagram(own, 3),), network=1
    )  # As a tenant's.
    time.sleep(0.3)
    source.send(
        Kind.ENTRIES, nonce, 0, (datagram(world.far.address, 4), datagram(own, 5))
    )
    source.send(Kind.COMPLETE, nonce, 1)
    world.await_log("has a full copy")
    assert [entry.key.source_port for entry in world.entries()] == [5]


def test_only_the_requested_chassis_is_answered(world):
    world.start_agents("src")
    world.call_out()
    destination, third = Impostor(world, "dst", "src"), Impostor(world, "peer", "src")

    def asks(who):
        who.send(Kind.ASK, b"12345678")
        time.sleep(0.1)
        return who.hear()

    assert not asks(destination)
    world.begin()
    assert len(wait_until(lambda: asks(destination))[0].records) == 1
    assert not any(asks(third) for _ in range(5))
    rollback_port(world.lab.databases, "vm")
    world.await_log("rolled back", "src")
    time.sleep(0.2)
    destination.send(Kind.ASK, b"87654321")
    time.sleep(0.3)
    assert b"87654321" not in [message.nonce for message in destination.hear()]


@pytest.mark.parametrize("waiter", ["engine", "engine in a hurry", "hook"])
def test_a_slow_copy_is_waited_for_but_is_no_timeout(
    world, chassis_agent, tmp_path, waiter
):
    enter = world.lab.chassis["dst"].namespace.enter
    text = "hook_timeout = 2\nhook_on_timeout = fail"
    agent, source = (
        chassis_agent(world.lab, text=text, prefix=enter),
        pose_as_the_source(world),
    )
    world.begin()
    nonce, began = wait_until(source.hear)[0].nonce, time.monotonic()
    if waiter == "hook":
        waited = in_background(lambda: Hook(tmp_path, "vm").call("migrate", "started"))
    else:
        timeout = 30 if waiter == "engine" else 2
        waited = in_background(lambda: world.wait(timeout=timeout)[0].outcome)
    wait_until(lambda: source.send(Kind.ALIVE, nonce) or waited.done())
    assert waited.result() == ((0, "") if waiter == "hook" else "ready")
    assert time.monotonic() > began + 1.9
    wait_until(lambda: source.send(Kind.ALIVE, nonce) or "and goes on" in agent.log)
    assert "has waited 3 s for the agent to carry connections" in agent.log


def test_a_switch_that_cannot_flush_is_named(world, monkeypatch):
    with channel_of(world, "dst") as channel:
        table = switch.SwitchTable(channel, None, world.lab.datapath)
        table.check(60_000)
        monkeypatch.setattr(
            switch, "_CT_FLUSH", 999
        )  # As unknown as ours is before 3.1.
        with pytest.raises(RefusedError, match=r"older than 3\.1"):
            table.check(60_000)
        assert channel.count(0, 1, b"") == (0, 0)
