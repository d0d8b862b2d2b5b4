"""Plays Nova for guests that migrate, roll back and try again, while faults strike.

The databases are RAFT clusters. The ovn-controllers, the switches, the chassis agents and
the packets are real. A manager owns the ports and runs the engine: see `standalone` and
`neutron`.
"""

import collections
import contextlib
import itertools
import math
import os
import pickle
import random
import re
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

from neutron_ovn_migration import MigrationError
from neutron_ovn_migration.lab import LabError, wait_until
from neutron_ovn_migration.ovsdb.operations import as_map
from tests.faults.guests import Guest, Traffic
from tests.faults.oracle import (
    IDLE,
    KEPT_ON_STOCK,
    Attempt,
    Delivery,
    History,
    Strike,
    judge,
)
from tests.faults.switches import Switches
from tests.support.command import Background
from tests.support.http import Recorder

#: The guests move among these. The gateway has the router and their neighbour.
HOSTS, GATEWAY = ("src", "dst", "peer"), "gateway"
#: OVN's cookies have 32 bits, and the chassis agent's have more.
_OVNS_FLOW = r" table=0 cookie=(?:0x)?[0-9a-f]{1,8} .*?in_port=(\d+)"
#: Seconds for Nova to reach the source.
_BEFORE_THE_REQUEST = 0.3
#: Seconds after a fault in which OVN's clients reconnect. They back off for up to 8 s.
RECOVERY = 10
#: Seconds in which a connection must go on: with no fault, and under any.
_AT_ONCE, _IN_THE_END = 15, 180
_REPAIR_EVERY = 10
#: Seconds of a connection's silence after which the faults wait for it. TCP then resends
#: so seldom that new faults could swallow every try.
_BACKED_OFF = 15
#: Open vSwitch 3.1.0 can abort so under real TCP, with the chassis agent or without.
_SWITCHS_CRASH = b"assertion conn->conn_type == CT_CONN_TYPE_DEFAULT failed"
#: OVN 23.03.1 aborts so if the switch restarts while it clears an `ovn-installed`.
_CONTROLLERS_CRASH = b"assertion shash_is_empty(&mgr->ovn_uninstall_hash) failed"


def command_with(sabotage):
    """Our command, which runs that code first."""
    main = "from neutron_ovn_migration.cli.main import main\nraise SystemExit(main())"
    return [sys.executable, "-c", f"{sabotage}\n{main}"]


def retry(probe):
    """Wait until it gives a true value, through any outage of a database."""

    def attempt():
        with contextlib.suppress(MigrationError):
            return probe()
        time.sleep(0.1)

    return wait_until(attempt, timeout=180)


def _has_crashed(daemon, last_words):
    if daemon._child.poll() != -signal.SIGABRT:
        return False
    return last_words in daemon.log.read_bytes()[-300:]


class Campaign:
    def __init__(
        self,
        stack,
        manager,
        seed,
        *,
        guests=12,
        patience=150,
        impatient=0.2,
        agents=True,
        sabotage="",
    ):
        """`impatient` is the share of attempts that roll back unless ready at once.

        `sabotage` is code that each chassis agent runs first.
        """
        self.manager, self.lab, self.seed = manager, manager.lab, seed
        self.history = manager.history = History()
        self.nova_fails = False
        self._stack, self._sabotage = stack, sabotage
        self._patience, self._impatient = patience, impatient
        self._numbers, self._runs = itertools.count(1), itertools.count()
        self._stopping, self._ended = threading.Event(), threading.Event()
        self._restarting = threading.Lock()
        #: How often each fault has struck.
        self.counts = collections.Counter()
        #: The attempts that Nova is waiting for, and each attempt by its interface.
        self._awaiting, self._plugged = set(), {}
        #: By guest, since when its connections have been tried.
        self._trying = {}
        if folder := os.environ.get("FAULTS_LOGS"):
            stack.callback(self._keep, Path(folder, time.strftime("%Y%m%d-%H%M%S")))
        self.agents = {}
        if agents:
            for host in HOSTS:
                self.start_agent(host)
        self._guests = [self._boot() for _ in range(guests)]
        self.lab.settle()
        for guest in self._guests:
            assert guest.ping(guest.far.address, 60)
        manager.nova.answer = self._hear
        self.switches = Switches(self.lab, HOSTS, _OVNS_FLOW, self._see_flow)
        stack.callback(self.switches.close)
        time.sleep(manager.quiet_after)

    # The faults.

    def play(self, kinds, enough, *, at_first=0, between=0, longest=4):
        """Strike until `enough(turn)`, and return the oracle's findings.

        Migrations that meet no fault must finish `at_first`, and `between` the turns.
        """
        dice = random.Random(self.seed)
        self.manager.back_up()
        with self._migrating():
            for turn, together in enumerate(self._turns(kinds, dice), 1):
                self._await_undisturbed(at_first + turn * between)
                time.sleep(dice.uniform(0.3, longest))
                self._await(self._none_has_backed_off, "silent connections")
                names = [fault.__name__ for fault in together]
                print(time.strftime("%T"), len(self.finished), *names, flush=True)
                self._strike(together, dice, longest)
                if enough(turn):
                    break
        return self._report()

    def migrate(self, attempts):
        """Make that many attempts with no fault, and return the oracle's findings."""
        with self._migrating():
            self._await(lambda: len(self.history.attempts) >= attempts, "the attempts")
        return self._report()

    @contextlib.contextmanager
    def _migrating(self):
        guests = [threading.Thread(target=self._run, args=[g]) for g in self._guests]
        nurse = threading.Thread(target=self._restart_crashed)
        for thread in (*guests, nurse):
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            for thread in guests:
                thread.join()
            self._ended.set()
            nurse.join()

    def _report(self):
        findings, undisturbed, history = (
            self.findings(),
            self.undisturbed(),
            self.history,
        )
        connections = sum(len(each.connections) for each in undisturbed)
        print(
            f"seed {self.seed}: {len(self.finished)} migrations in "
            f"{len(history.attempts)} attempts; {len(undisturbed)} met no fault, with "
            f"{connections} connections; failed open {len(history.failed_open)} times; "
            f"{self.counts.total()} faults: {self.counts}"
        )
        for kind, numbers in findings.items():
            print(f"{kind}: {len(numbers)}, such as")
            for number in numbers[:9]:
                print(number, history.attempts[number])
        return findings

    def findings(self):
        self.manager.complete_history()
        return judge(self.history)

    @property
    def finished(self):
        attempts = list(self.history.attempts.values())
        return [each for each in attempts if each.moved and each.closed < math.inf]

    def undisturbed(self):
        return [each for each in self.finished if not self.history.met_a_fault(each)]

    def calm(self):
        """Wait until each attempt that has its flow is heard, or is given up as lost."""
        attempts = self.history.attempts
        due = {n for n in set(self._awaiting) if attempts[n].flow < math.inf}
        wait_until(lambda: not due & self._awaiting, timeout=self._patience + 130)

    def start_agent(self, host):
        hypervisor = self.lab.chassis[host]
        folder = hypervisor.folder / f"agent{next(self._runs)}"
        (config := hypervisor.folder / "agent.conf").write_text(
            f"[ovn_migration_chassis]\nstate_dir = {hypervisor.folder}/state\n"
            f"libvirt_run_dir = {hypervisor.folder}/libvirt\n"
        )
        self.agents[host] = agent = Background(
            *(folder, "chassis", "agent", "--config-file", config),
            *("--ovs", hypervisor.ovs_remote),
            prefix=hypervisor.namespace.enter,
            command=command_with(self._sabotage),
            OVN_SYSCONFDIR=str(folder),
        )
        self._stack.callback(agent.kill)

    def _turns(self, kinds, dice):
        """Each kind in turn, shuffled, and every other time with a second on top."""
        groups, alone = self.manager.faults, self.manager.faults_that_come_first
        for _ in range(200):
            for turn, kind in enumerate(dice.sample(kinds, len(kinds))):
                group = next((group for group in groups if kind in group), [kind])
                others = [each for each in kinds if each not in {*group, *alone}]
                yield [kind, dice.choice(others)] if others and turn % 2 else [kind]

    def _await_undisturbed(self, count):
        self._await(lambda: len(self.undisturbed()) >= count, "undisturbed migrations")

    def _none_has_backed_off(self):
        since = min(self._trying.copy().values(), default=math.inf)
        return time.monotonic() < since + _BACKED_OFF

    def _await(self, is_due, what):
        for _ in range(6000):
            if is_due():
                return
            time.sleep(0.2)
        raise LabError(f"waited 20 minutes in vain for {what}")

    def _strike(self, together, dice, longest):
        if self.manager.faults_that_hide_a_loss.intersection(together):
            self.calm()
        with (
            self._noted(*(f.__name__ for f in together)),
            contextlib.ExitStack() as stack,
        ):
            for fault in together:
                stack.enter_context(fault(self, dice))
                time.sleep(dice.uniform(longest / 4, longest))

    @contextlib.contextmanager
    def _noted(self, *names, ago=0):
        strike = Strike(frozenset(names), time.monotonic() - ago)
        self.history.strikes.append(strike)
        self.counts.update(names)
        yield
        strike.stop = time.monotonic() + RECOVERY

    def restart_switch(self, host):
        # ovn-controller is frozen, so that the monitor misses no flow.
        with self._restarting, host.controller.frozen():
            host.vswitchd.kill()
            host.vswitchd.start()
            if host.name in HOSTS:
                self.switches.attach(host.name)

    def _restart_crashed(self):
        """Count a known crash as a fault. Any other leaves its daemon dead."""
        while not self._ended.wait(0.2):
            for host in self.lab.chassis.values():
                if _has_crashed(host.controller, _CONTROLLERS_CRASH):
                    with self._noted("crashed controller", ago=1):
                        host.controller.start()
                if _has_crashed(host.vswitchd, _SWITCHS_CRASH):
                    with self._noted("crashed switch", ago=1):
                        self.restart_switch(host)

    # The guests.

    def _boot(self):
        manager = self.manager
        port, floating_ip = manager.boot(HOSTS[0])
        guest = Guest(self.lab, port, floating_ip, HOSTS, manager.far, manager.outside)
        self._stack.callback(guest.close)
        return guest

    def _run(self, guest):
        dice, to = random.Random(f"{self.seed} {self._guests.index(guest)}"), None
        while not self._stopping.is_set():
            # After a rollback, half of the retries go to the same host.
            if to in (None, guest.host) or dice.random() < 0.5:
                to = dice.choice([host for host in HOSTS if host != guest.host])
            is_impatient = dice.random() < self._impatient
            self._attempt(guest, to, dice.expovariate(2) if is_impatient else None)

    def _attempt(self, guest, to, gives_up_in):
        port, number = guest.port.name, next(self._numbers)
        server = self.manager.server_of(port)
        attempt = Attempt(port, server, guest.host, to, time.monotonic())
        self.history.attempts[number] = attempt
        with contextlib.closing(Traffic(guest)) as traffic:
            attempt.connections = traffic.kinds
            if not traffic.is_complete:
                # It had no network at rest, which must not pass for a good migration.
                attempt.lost.add("those that could not be opened")
            self._migrate(guest, number, traffic, gives_up_in)
            self._try_connections(guest, attempt, traffic)
            time.sleep(
                max(attempt.ended + self.manager.quiet_after - time.monotonic(), 0)
            )
            attempt.let_in = traffic.stranger_got_in()
        attempt.closed = time.monotonic()

    def _migrate(self, guest, number, traffic, gives_up_in):
        attempt = self.history.attempts[number]
        self._plugged[attempt.destination, self._plug(guest, attempt.destination)] = (
            attempt
        )
        if self.manager.prepare(attempt):
            time.sleep(_BEFORE_THE_REQUEST)
            attempt.began = time.monotonic()
            attempt.moved = self.manager.request(attempt) and self._wait(
                number, gives_up_in
            )
        traffic.knock()
        if attempt.moved:
            guest.move(attempt.destination)
            traffic.knock()
            # The manager has yet to finish, so only the chassis agents can keep these.
            kinds = traffic.kinds - {IDLE}
            silent = traffic.broken(
                kinds, _AT_ONCE, lambda: self._if_undisturbed(attempt, kinds)
            )
            attempt.lost |= silent - KEPT_ON_STOCK
            traffic.knock()
        self.manager.end(attempt)
        guest.unplug(attempt.source if attempt.moved else attempt.destination)
        self._await_idle(guest)
        self.manager.forget(attempt)

    def _if_undisturbed(self, attempt, kinds):
        return frozenset() if self.history.met_a_network_fault(attempt) else kinds

    def _try_connections(self, guest, attempt, traffic):
        attempt.lost |= self._broken(guest, attempt, traffic, traffic.kinds - {IDLE})
        traffic.knock()
        # On stock OVN, a floating IP's connection survives only if it is silent till then.
        self._await_host(guest, lambda: self._ovn_serves_floating_ip(guest))
        attempt.lost |= self._broken(guest, attempt, traffic, traffic.kinds & {IDLE})

    def _broken(self, guest, attempt, traffic, kinds):
        look_at = time.monotonic() + _REPAIR_EVERY
        soon = time.monotonic() + _AT_ONCE

        def still_wanted():
            nonlocal look_at
            if not self.history.met_a_network_fault(attempt):
                return kinds if time.monotonic() < soon else frozenset()
            if time.monotonic() > look_at:
                self._await_idle(guest)  # A restore can undo the finish.
                look_at = time.monotonic() + _REPAIR_EVERY
            return KEPT_ON_STOCK

        self._trying[guest] = time.monotonic()
        try:
            return traffic.broken(kinds, _IN_THE_END, still_wanted)
        finally:
            del self._trying[guest]

    def _ovn_serves_floating_ip(self, guest):
        ovns = rf"cookie=0x[0-9a-f]{{1,8}},.*nat\(src={re.escape(guest.floating_ip)}\)"
        try:
            flows = self.lab.chassis[guest.host].flows()
        except LabError:  # The switch is being restarted.
            return False
        return any(re.search(ovns, flow) for flow in flows)

    def _wait(self, number, gives_up_in):
        """Whether the guest may move."""
        attempt, deliveries = self.history.attempts[number], self.history.deliveries

        def answer():
            if self.manager.has_lost_request(attempt):
                return "undone"
            for each in deliveries[-200:]:
                is_ours = each.server == attempt.server and each.at >= attempt.began
                if is_ours and each.accepted:
                    return each.status
            return time.sleep(0.02)

        if gives_up_in is None:
            self._awaiting.add(number)
        try:
            return (
                wait_until(answer, timeout=gives_up_in or self._patience) == "completed"
            )
        except LabError:
            attempt.given_up = gives_up_in is None
            return False
        finally:
            self._awaiting.discard(number)

    def _await_idle(self, guest):
        """Nova, too, cleans up before it retries. Else SB may never show the gap."""
        idle = [
            ["logical_port", "==", guest.port.name],
            ["options", "includes", as_map({"requested-chassis": guest.host})],
            ["additional_chassis", "==", ["set", []]],
        ]
        self._await_host(guest, lambda: self.lab.sb.rows("Port_Binding", ["up"], *idle))

    def _await_host(self, guest, has_followed):
        """Wait for OVN to follow the guest's pin, which a fault may have lost."""
        repair_at = time.monotonic() + _REPAIR_EVERY

        def look():
            nonlocal repair_at
            if has_followed():
                return True
            time.sleep(0.2)
            if time.monotonic() > repair_at:
                repair_at = time.monotonic() + _REPAIR_EVERY
                self.manager.repair(guest.port.name, guest.host)
            return False

        retry(look)

    def _plug(self, guest, host):
        """Returns its OpenFlow port."""
        guest.plug(host)
        where = ["name", "==", guest._interface], ["ofport", ">", 0]
        ovs = self.lab.chassis[host].ovs
        return retry(lambda: ovs.rows("Interface", ["ofport"], *where))[0]["ofport"]

    # The record.

    def _see_flow(self, host, ofport):
        if attempt := self._plugged.get((host, ofport)):
            attempt.flow = min(attempt.flow, time.monotonic())

    def _hear(self, request):
        accepted, sender = not self.nova_fails, self.manager.sender_of(request)
        self.history.deliveries += [
            Delivery(
                e["tag"], e["server_uuid"], e["status"], sender, request.at, accepted
            )
            for e in request.body["events"]
            if e["name"] == "network-vif-plugged"
        ]
        return Recorder.accept(request) if accepted else 503

    def _keep(self, folder):
        """The logs and the history, for reading afterwards."""
        for log in (*self.lab.folder.rglob("*.log"), *self.lab.folder.rglob("stderr")):
            copy = folder / log.relative_to(self.lab.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(log, copy)
        offset = time.time() - time.monotonic()
        (folder / "history").write_bytes(pickle.dumps((offset, self.history)))
