"""Each mistake gets one clear line and exit 2, with no traceback."""

import dataclasses
import json
import socket

import pytest

from neutron_ovn_migration import UnreachableError
from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.ovn.database import Database
from neutron_ovn_migration.ovn.schema import SOUTHBOUND
from neutron_ovn_migration.ovsdb.cluster import connect
from tests.ovsdb.test_connections import tls_options
from tests.support.command import remotes, run, the_one_error

NOWHERE = ["--nb", "unix:/nonexistent/nb", "--sb", "unix:/nonexistent/sb"]
NOVA = "[ovn_migration]\nnotifiers = nova\n[nova]\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[ovn_migration]\nready_timeout = soon", "[ovn_migration] ready_timeout"),
        ("[ovn_migration]\nready_timeout =", "ready_timeout"),
        ("[ovn_migration]\nready_timeout = 0", "ready_timeout must be more than 0"),
        ("[ovn_migration]\nbump_interval = nan", "bump_interval"),
        ("[ovn_migration]\non_timeout = panic", "[ovn_migration] on_timeout"),
        ("[ovn_migration]\nnotifiers = novaa", "'novaa', but those installed are log,"),
        ("[ovn_migration]\nnotifiers =", "notifiers is empty"),
        ("[ovn_migration]\nnotifiers = webhook", "[ovn_migration_webhook] url"),
        ("[ovn]\nlive_migration_activation_strategy = arp", "activation strategy"),
        ("[ovn]\novs_create_tap = maybe", "[ovn] ovs_create_tap"),
        ("[ovn]\novsdb_probe_interval =", "ovsdb_probe_interval"),
        ("[DEFAULT]\ndebug = very", "[DEFAULT] debug"),
        ("[DEFAULT]\ndefault_log_levels = a=LOUD", "bad logging options"),
        ("[DEFAULT]\nlogging_default_format_string = %(mesage)s", "'mesage'"),
        ("[DEFAULT]\nlogging_default_format_string = %(message)d", "bad logging"),
        (NOVA, "[nova] auth_type"),
        (NOVA + "auth_type = psychic", "psychic"),
        (NOVA + "auth_type = password", "auth_url"),
        (NOVA + "auth_type = none", "[nova] endpoint"),
        (NOVA + "auth_type = none\nendpoint = http://h\ntimeout = x", "[nova] timeout"),
        (
            NOVA + "auth_type = none\nendpoint = http://h\ntimeout = -1",
            "[nova] timeout",
        ),
        (NOVA + "auth_type = password\nauth_url = keystone:5000", "[nova] auth_url"),
        ("[ovn_migration]\nready_timeout = $ready_timeout", "refers to itself"),
        ("[ovn_migration]\nnotifiers = log\n  on_timeout = fail", "is indented"),
        ("[ovn_migration]\nskip_datapath_types = netdev dpdk", "commas"),
        ("ready_timeout = 1", "line 1"),
        (b"\x7fELF\0\0\xff", "not UTF-8"),
    ],
)
def test_a_wrong_option(config, text, cause):
    done = run("agent", *NOWHERE, "--config-file", config(text))
    assert cause in the_one_error(done, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["agent"], "no NB remote: give --nb"),
        (["agent", "--nb", "unix:/nonexistent"], "no SB remote"),
        (["agent", *NOWHERE, "--nb", "10.0.0.1:6641"], "malformed remote"),
        (["agent", *NOWHERE, "--sb", "ssl:127.0.0.1:1"], "ovn_sb_private_key"),
        (["agent", "--config-file", "/nonexistent.conf"], "'/nonexistent.conf'"),
        (["agent", "--config-file", "/"], "Is a directory"),
        (["agent", "--colour\x1b[2J"], r"--colour\x1b[2J"),
        (["port", "prepare", "p", *NOWHERE], "--to"),
        (["port", "wait", "p", *NOWHERE, "--timeout", "-1"], "more than 0"),
        (["demo", "--flows", "3"], "--flows"),
    ],
)
def test_wrong_usage(arguments, cause):
    assert cause in the_one_error(run(*arguments), 2)


@pytest.mark.parametrize(
    ("role", "replacement", "cause"),
    [
        ("certificate", "/nonexistent.pem", "cannot read the certificate file"),
        ("ca_cert", __file__, "holds no PEM certificate"),
        ("private_key", None, "not a matching, unencrypted PEM pair"),
    ],
)
def test_a_bad_certificate(make_tls, config, role, replacement, cause):
    tls = dataclasses.replace(
        make_tls(), **{role: replacement or make_tls().private_key}
    )
    arguments = ["--nb", "ssl:127.0.0.1:1", "--sb", "ssl:127.0.0.1:1"]
    done = run("agent", *arguments, "--config-file", config(tls_options(tls)))
    assert cause in the_one_error(done, 2)


@pytest.mark.parametrize("command", [["agent"], ["port", "rollback", "p"]])
def test_swapped_databases(sim, command):
    done = run(*command, "--nb", sim.sb.remote, "--sb", sim.nb.remote)
    assert "are NB and SB swapped?" in the_one_error(done, 2)


def test_a_wrong_sb_is_reported_while_nb_is_down(sim):
    done = run("agent", *NOWHERE, "--sb", sim.nb.remote)
    assert "swapped" in the_one_error(done, 2)


def test_an_ovn_too_old(sim):
    schema = json.loads(programs.schema("ovn-sb").read_text())
    del (
        schema["cksum"],
        schema["tables"]["Port_Binding"]["columns"]["additional_chassis"],
    )
    (path := sim.folder / "old.ovsschema").write_text(json.dumps(schema))
    old = Database(sim._sandbox, sim.folder / "old", SOUTHBOUND, path)
    line = the_one_error(run("agent", *remotes(sim), "--sb", old.remote), 2)
    assert "too old" in line
    assert "Port_Binding.additional_chassis" in line


def test_an_unreachable_database_is_exit_3_and_still_one_json_document():
    done = run("port", "finish", "p", "--json", *NOWHERE)
    assert "cannot reach the Northbound database" in the_one_error(done, 3)
    assert "Northbound" in json.loads(done.stdout)["error"]


def test_a_silent_server_is_exit_3(config):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        remote = f"tcp:127.0.0.1:{silent.getsockname()[1]}"
        timeout = config("[ovn]\novsdb_connection_timeout = 1")
        done = run(
            "port",
            "wait",
            "p",
            "--nb",
            remote,
            "--sb",
            remote,
            "--config-file",
            timeout,
        )
    assert "no answer in time" in the_one_error(done, 3)


@pytest.mark.parametrize(
    ("listens", "dialled", "hint"),
    [
        ("ssl", "tcp", "use ssl:"),
        ("tcp", "ssl", "may not speak TLS"),
        ("tcp", "tcp", None),
    ],
)
def test_the_wrong_scheme_is_named(ovn_lab_factory, make_tls, listens, dialled, hint):
    lab = ovn_lab_factory((), tls=(tls := make_tls()))
    address = lab.sb.leader().listen(listens).partition(":")[2]
    if not hint:  # A server that is down is no matter of TLS.
        lab.sb.leader().kill()
    with pytest.raises(UnreachableError) as caught:
        connect(f"{dialled}:{address}", SOUTHBOUND, 5, tls)
    assert hint in str(caught.value) if hint else "TLS" not in str(caught.value)
