import json
import socket
import threading

import pytest

from neutron_ovn_migration import ConfigError, prepare_port
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.remotes import Remote
from tests.support import command
from tests.support.steps import await_generation, claim


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_tcp_with_a_dead_member_in_the_list(sim, watch, host):
    nb, sb = (
        f"unix:{sim.folder}/dead, "
        + db.leader().listen("tcp").replace("127.0.0.1", host)
        for db in (sim.nb, sim.sb)
    )
    inbox = watch(sim, nb=nb, sb=sb)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.wait().outcome == "ready"


def tls_options(tls):
    return "[ovn]\n" + "".join(
        f"ovn_{db}_{role} = {path}\n"
        for db in ("nb", "sb")
        for role, path in vars(tls).items()
    )


def test_ssl(ovn_lab_factory, make_tls, config):
    lab = ovn_lab_factory(("src", "dst"), tls=(tls := make_tls()))
    lab.add_ports("p", on="src")
    claim(lab, "p")
    wait = ["port", "wait", "p", "--json"]
    wait += [
        "--nb",
        lab.nb.leader().listen("ssl"),
        "--sb",
        lab.sb.leader().listen("ssl"),
    ]
    done = command.run(*wait, "--config-file", config(tls_options(tls)))
    assert json.loads(done.stdout)["outcome"] == "ready"
    done = command.run(*wait, "--config-file", config(tls_options(make_tls())))
    assert "certificate verify failed" in command.the_one_error(done, 3)


def test_own_connections_hold_only_migrating_ports_and_their_destinations(sim, watch):
    sim.add_ports("idle", on="src")
    tables = watch(sim).engine._runner._connections.sb.idl.tables
    claim(sim, "p")
    await_generation(sim, 11)
    assert [row.logical_port for row in tables["Port_Binding"].rows.values()] == ["p"]
    assert [row.name for row in tables["Chassis_Private"].rows.values()] == ["dst"]
    assert "mac" not in tables["Port_Binding"].columns


def test_a_full_listen_queue_is_waited_out(sim, cleanup):
    server = sim.sb.leader()
    with server.frozen():
        for _ in range(1000):
            filler = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            filler.setblocking(False)
            if filler.connect_ex(server.socket):
                break
        (thaw := threading.Timer(0.3, server.thaw)).start()
        assert prepare_port(sim.databases, "p", to="dst").changed
        thaw.join()


@pytest.mark.parametrize(
    "words", [("explain", "p", "--observe", 0), ("chassis", "agent")]
)
def test_an_ssl_switch_beside_plain_databases(
    ovn_lab_factory, make_tls, config, background, words, tmp_path
):
    lab = ovn_lab_factory(["src"])
    lab.add_ports("p", on="src")
    ovs, tls = lab.chassis["src"].ovs.leader(), make_tls()
    flags = [*words, *command.remotes(lab)]
    text = f"[ovn_migration_chassis]\nstate_dir = {tmp_path}\n"
    text += f"ovs_run_dir = {lab.chassis['src'].folder}\n"
    with socket.create_server(("127.0.0.1", 0)) as spy:
        remote = f"ssl:127.0.0.1:{spy.getsockname()[1]}"
        running = background(*flags, "--ovs", remote, "--config-file", config(text))
        running.wait_for_log("an ssl: remote needs [ovn] ovn_sb_private_key")
        spy.setblocking(False)
        with pytest.raises(BlockingIOError):
            spy.accept()
    ovs.kill()
    ovs._argv += [f"--{role.replace('_', '-')}={p}" for role, p in vars(tls).items()]
    ovs.start()
    file = config(text + tls_options(tls))
    running = background(*flags, "--ovs", ovs.listen("ssl"), "--config-file", file)
    if words[0] == "explain":
        assert running.process.wait(60) == 0, running.log
        assert "Not seen: ovs" not in running.output
    else:
        running.wait_for_log("Watching chassis 'src'")


def test_a_client_refuses_ssl_with_no_files():
    with pytest.raises(ConfigError, match="needs a private key"):
        Client(Remote("ssl", "127.0.0.1", 1), "any", 1)
