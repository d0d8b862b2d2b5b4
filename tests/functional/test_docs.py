"""The manual's examples run as printed."""

import re
import threading
from pathlib import Path

import neutron_ovn_migration
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.readiness.rule.attempts import TRANSITIONS
from tests.support.host import Host
from tests.support.inbox import Inbox
from tests.support.manual import DOCS, install, source
from tests.support.steps import claim


def examples(page):
    exec(source(page), names := {})
    return names


def test_every_public_name_is_documented():
    text = (DOCS / "library.md").read_text()
    assert [
        name for name in neutron_ovn_migration.__all__ if f"`{name}" not in text
    ] == []


def test_both_ways_to_embed(lab, cleanup):
    library, own, attached = examples("library.md"), Inbox(), Inbox()
    host, until = Host(lab.nb.remote, lab.sb.remote), threading.Event()
    cleanup.callback(host.close)
    cleanup.callback(library["attach"](host.nb, host.sb, host.handler, attached).stop)
    arguments = (lab.nb.remote, lab.sb.remote, own, until)
    (thread := threading.Thread(target=library["run"], args=arguments)).start()
    cleanup.callback(thread.join)
    cleanup.callback(until.set)
    claim(lab, "p")
    assert own.wait().outcome == attached.wait().outcome == "ready"


def test_a_plug_in_notifier_is_loaded_by_name(lab, agent, tmp_path):
    install(
        tmp_path,
        "notifiers.md",
        "neutron_ovn_migration.notifiers",
        "spool",
        "SpoolNotifier",
    )
    (spool := tmp_path / "events").touch()
    text = f"[ovn_migration]\nnotifiers = spool\n[spool]\npath = {spool}\n"
    agent(lab, text, PYTHONPATH=str(tmp_path))
    claim(lab, "p")
    assert wait_until(spool.read_text) == "p ready\n"


def test_the_fixture_example(ovn_lab):
    examples("lab.md")["test_a_stalled_destination_is_waited_for"](ovn_lab)


def test_the_architecture_has_the_folders_and_the_transitions():
    text = (DOCS / "architecture.md").read_text()
    package = Path(neutron_ovn_migration.__file__).parent
    folders = {path.parent.name for path in package.glob("*/__init__.py")}
    assert set(re.findall(r"^\| `([a-z0-9]+)` \|", text, re.M)) == folders
    legal = {(a.name, b.name) for a, after in TRANSITIONS.items() for b in after}
    assert set(re.findall(r"([A-Z_]{3,}) --> ([A-Z_]{3,})\n", text)) == legal


def test_links_and_source_files_that_the_pages_name_exist():
    root = DOCS.parent
    sources = [str(path) for path in root.glob("[bnt]*/**/*.py")]
    for page in [*DOCS.glob("*.md"), *root.glob("*.md")]:
        text = page.read_text()
        for name in re.findall(r"`([\w/]+\.py)`", text):
            assert any(path.endswith(f"/{name}") for path in sources), (page, name)
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            slugs = [
                re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles
            ]
            assert not anchor or anchor in slugs, (page, anchor)
