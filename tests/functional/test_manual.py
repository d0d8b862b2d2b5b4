"""The commands, log lines and alerts that the manual shows are the product's."""

import ast
import re
import shlex
import subprocess

import pytest

import neutron_ovn_migration
from neutron_ovn_migration.cli.main import build_parser
from neutron_ovn_migration.opts import list_opts
from tests.support.command import COMMAND, environment, run
from tests.support.manual import DOCS

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
PROGRAM = "neutron-ovn-migration"
#: These need no more than OVN. The others run in the suites of their platforms.
ON_OVN_ALONE = {"status", "explain", "check", "audit", "snapshot"}


def blocks(page):
    text = re.sub(r"\\\n *", "", page.read_text())
    fenced = re.findall(r"```(\w*)\n(.*?)```", text, re.S)
    return [block for language, block in fenced if language in ("sh", "console", "")]


def commands(page):
    """Without what is optional."""
    pattern = rf"(?:^|^\$ |^if |^ +|\| |-- ){PROGRAM} ([a-z].*?)(?: \|\|| &&|;|$)"
    found = re.findall(pattern, "".join(blocks(page)), re.M)
    return [shlex.split(re.sub(r"\[.*?\]", "", line), comments=True) for line in found]


def test_every_command_is_understood():
    found = [words for page in PAGES for words in commands(page)]
    assert len(found) > 20
    for words in found:
        build_parser().parse_args(words)


@pytest.mark.parametrize("page", ["troubleshooting.md", "upgrading.md"])
def test_the_commands_that_need_only_ovn_run(sim, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    sim.add_ports("web-1", "PORT", on="src")
    found = [words for words in commands(DOCS / page) if words[0] in ON_OVN_ALONE]
    assert found
    for words in found:
        done = run(*words, OVN_NB_DB=sim.nb.remote, OVN_SB_DB=sim.sb.remote)
        assert done.returncode == 0, (words, done.stderr)


@pytest.mark.parametrize(("guest_moves", "pin"), [("true", "hv2"), ("false", "hv1")])
def test_the_script_for_one_migration(ovn_lab_factory, guest_moves, pin):
    (lab := ovn_lab_factory(("hv1", "hv2"))).add_ports("vm1", on="hv1")
    lab.chassis["hv2"].plug("vm1")
    (script,) = (
        text for text in blocks(DOCS / "commands.md") if "port prepare" in text
    )
    functions = (
        f'{PROGRAM}() {{ {shlex.join(COMMAND)} "$@"; }}\n'
        f"move_the_guest() {{ {guest_moves}; }}\n"
    )
    env = environment(OVN_NB_DB=lab.nb.remote, OVN_SB_DB=lab.sb.remote)
    subprocess.run(["bash", "-c", functions + script], env=env, check=True, timeout=120)
    options = lab.nbctl("lsp-get-options", "vm1")
    assert options.split() == [f"requested-chassis={pin}"]


def first_column(page, section):
    text = (
        (DOCS / page).read_text().partition(f"## {section}\n")[2].partition("\n## ")[0]
    )
    cells = re.findall(r"^\| (`.*?`) \|", text, re.M)
    return {quoted for cell in cells for quoted in re.findall(r"`(.*?)`", cell)}


def test_the_log_lines_are_in_the_source():
    package = DOCS.parent / neutron_ovn_migration.__name__
    strings = "\n".join(
        node.value
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    lines = first_column("troubleshooting.md", "By log line")
    assert lines
    assert [line for line in lines if line not in strings] == []


def test_each_alert_has_its_remedy():
    rules = "".join(path.read_text() for path in DOCS.parent.glob("etc/**/*.yaml"))
    alerts = set(re.findall(r"alert: OvnMigration(\w+)", rules))
    assert alerts == first_column("monitoring.md", "Alerts")


def test_the_options_in_its_tables_exist():
    options = {option.dest for _, group in list_opts() for option in group}
    documented = first_column("configuration.md", "`[ovn_migration]`")
    documented |= first_column("libvirt.md", "Installing it")
    agents = (DOCS / "chassis.md").read_text().partition("\n## ")[0]
    documented |= set(re.findall(r"\| `(\w+)` \| O(?:n|ff) \|", agents))
    assert len(documented) > 15
    assert documented - options == set()


def test_the_metrics_are_in_the_source():
    package = DOCS.parent / neutron_ovn_migration.__name__
    source = "".join(path.read_text() for path in package.rglob("*.py"))
    names = first_column("monitoring.md", "Metrics and health")
    metrics = {name.removesuffix("_total") for name in names if name[0] != "/"}
    assert len(metrics) > 10
    assert [name for name in metrics if f'"{name}"' not in source] == []
