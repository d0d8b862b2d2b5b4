import codecs
import functools
import os
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from oslo_config import cfg

from neutron_ovn_migration import ConfigError, Settings
from neutron_ovn_migration.conf.configuration import read_files
from neutron_ovn_migration.ovsdb.remotes import parse_remotes

ROOT = Path(__file__).parents[2]
TEXT = """\
[ovn]
# Grüße
ovn_nb_connection = tcp:127.0.0.1:1, tcp:[::1]:2
ovn_sb_connection = unix:/nowhere/sb.sock
[ovn_migration]
ready_timeout = 7.5
"""


def test_defaults(config):
    configuration = read_files([config("")])
    assert configuration.settings == Settings(
        ready_timeout=120,
        delivery_timeout=180,
        on_timeout="log",
        bump_interval=0.5,
        skip_datapath_types=[],
    )
    assert configuration.activation_strategy == "rarp"
    assert list(configuration.notifiers()) == ["log"]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", " \t\n").rstrip().encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
    ],
)
def test_files_as_people_save_them(config, content):
    configuration = read_files([config(content)])
    assert configuration.settings.ready_timeout == 7.5
    assert configuration.databases().sb == "unix:/nowhere/sb.sock"
    assert not configuration.warnings


def test_a_remote_comes_from_the_flag_then_the_files_then_the_environment(
    config, monkeypatch
):
    monkeypatch.setenv("OVN_NB_DB", "unix:/env")
    monkeypatch.setenv("OVN_SB_DB", "unix:/env")
    files = [config(f"[ovn]\novn_sb_connection = unix:/{n}") for n in ("old", "new")]
    configuration = read_files(files)
    assert configuration.databases().nb == "unix:/env"
    assert configuration.databases().sb == "unix:/new"
    assert configuration.databases(sb="unix:/flag").sb == "unix:/flag"


@pytest.mark.parametrize(
    ("section", "key", "ending"),
    [
        ("ovn_migration", "ready_timout", "[ovn_migration] ready_timeout?"),
        ("ovn_migration", "notifier", "[ovn_migration] notifiers?"),
        ("ovn_migration", "On-Timeout", "[ovn_migration] on_timeout?"),
        ("ovn_migration", "url", "[ovn_migration_webhook] url?"),
        ("ovn_migration", "colour", "there is no such option"),
        ("ovn-migration", "ready_timeout", "[ovn_migration] ready_timeout?"),
        ("DEFAULT", "ready_timeout", "[ovn_migration] ready_timeout?"),
        ("ovn", "bump_interval", "[ovn_migration] bump_interval?"),
        ("ovn", "ovn_nb_conection", "[ovn] ovn_nb_connection?"),
    ],
)
def test_a_near_miss_is_warned_of(config, section, key, ending):
    (warning,) = read_files([config(f"[{section}]\n{key} = 1\n")]).warnings
    assert repr(key) in warning
    assert warning.endswith(ending)


@pytest.mark.parametrize(
    "text",
    [
        "[ovn_migration_webhook]\nurl = http://h/$hunter2",
        "[ovn_migration_webhook]\nurl = hunter2",
        "[ovn_migration_webhook]\nurl hunter2",
        "[ovn_migration_webhook]\nurl = http://h/\n  token = hunter2",
        "[ovn_migration_webhook]\nurl = http://h/hunter2 # a comment",
    ],
)
def test_an_error_never_repeats_a_secret(config, text):
    with pytest.raises(ConfigError) as caught:
        read_files(
            [config(f"[ovn_migration]\nnotifiers=webhook\n{text}")], ["notifiers"]
        ).notifiers()
    assert "hunter2" not in str(caught.value)
    assert "url" in str(caught.value) or "line 4" in str(caught.value)


@pytest.mark.parametrize(
    "text",
    ["", "/run/nb.sock", "unix:", "tcp:h", "tcp:h:0", "tcp:h:70000", "tcp:a..b:1",
     "ptcp:1", "tcp://h:1", "tcp:::1:1", "unix:/a,b", "unix:/a,cid:1234",
     f"cid:{0:032}", f"unix:/a,cid:{0:032},cid:{1:032}", "unix:/" + "x" * 200],
)  # fmt: skip
def test_malformed_remotes(text):
    with pytest.raises(ConfigError, match="malformed remote"):
        parse_remotes(text)


def test_a_relative_socket_is_never_looked_for_among_the_hosts(tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    assert str(parse_remotes("unix:db.sock")[0]) == "unix:/db.sock"


def test_the_sample_is_current_and_loads(tmp_path):
    sample, fresh = ROOT / "etc/neutron-ovn-migration.conf.sample", tmp_path / "fresh"
    generator = [sys.executable, "-m", "oslo_config.generator", "--output-file", fresh]
    generator += ["--wrap-width", "79"]
    subprocess.run(
        [*generator, "--namespace", "neutron_ovn_migration"],
        check=True,
    )

    def ours(path):
        """[nova] and [neutron] vary with keystoneauth's release."""
        groups = path.read_text().split("\n[")
        return [
            group for group in groups if not group.startswith(("nova]", "neutron]"))
        ]

    assert ours(sample) == ours(fresh), "run 'tox -e genconfig'"
    assert not read_files([str(sample)]).warnings


@pytest.mark.parametrize(
    ("text", "uses"),
    [
        ("[ovs]\nbridge = br-int\n  ovsdb_timeout = 5", "ovs"),
        ("[ovn_migration_kubevirt]\nmode = panic", "ovn_migration_kubevirt"),
        ("[ovn_migration]\nnotifiers = nova\n[nova]\na = 1\n  b = 2", "notifiers"),
    ],
)
def test_a_fault_in_a_group_that_is_not_used_is_only_a_warning(config, text, uses):
    (warning,) = read_files([path := config(text)]).warnings
    with pytest.raises(ConfigError) as caught:
        read_files([path], [uses])
    assert str(caught.value) == warning


def test_a_value_stays_whole_in_an_ascii_locale(config):
    code = (
        "import sys; from neutron_ovn_migration.conf.configuration import read_files\n"
        "print(ascii(read_files(sys.argv[1:]).conf.ovs.ovsdb_connection))"
    )
    argv = [sys.executable, "-c", code, config("[ovs]\novsdb_connection = café")]
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    assert subprocess.check_output(argv, env=env, text=True) == "'caf\\xe9'\n"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("/x  # note", "/x"),
        ("/x\t; it's a note", "/x"),
        ('"/x # y" # note', "/x # y"),
        ("/x#y", "/x#y"),
    ],
)
def test_a_comment_after_a_value_is_no_part_of_it(config, line, value):
    text = f"[ovn_migration_chassis] # mine\nstate_dir = {line}\n"
    text += "[ovn_migration_webhook]\ntoken = a #b"
    conf = read_files([config(text)]).conf
    assert conf.ovn_migration_chassis.state_dir == value
    conf.register_opt(cfg.StrOpt("token"), "ovn_migration_webhook")
    assert conf.ovn_migration_webhook.token == "a #b"


def test_a_no_break_space_in_a_name_is_warned_of(config):
    text = "[ovn_migration_chassis]\nchassis_name = hv\N{NO-BREAK SPACE}1"
    (warning,) = read_files([config(text)]).warnings
    assert "'chassis_name' has a no-break space" in warning


def test_reading_needs_no_memory_file_and_no_change_of_locale(config, monkeypatch):
    monkeypatch.delattr("os.memfd_create")
    monkeypatch.delattr("locale.setlocale")
    assert read_files([config(TEXT.encode("utf-16"))]).settings.ready_timeout == 7.5


def test_an_indented_comment_does_not_end_a_value(config):
    text = "[ovn]\novn_sb_connection = tcp:127.0.0.1:1,\n  # spare\n  tcp:127.0.0.1:2\n"
    assert len(parse_remotes(read_files([config(text)]).remote("sb", None))) == 2
    with pytest.raises(ConfigError, match="line 5"):
        read_files([config(text + "nonsense")])


def test_a_config_source_is_read(config, tmp_path):
    (tmp_path / "more").write_text("[ovn_migration]\nready_timeout = 3")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        text = "[DEFAULT]\nconfig_source = web\n[web]\ndriver = remote_file\n"
        text += f"uri = http://127.0.0.1:{server.server_port}/more"
        assert read_files([config(text)]).settings.ready_timeout == 3
