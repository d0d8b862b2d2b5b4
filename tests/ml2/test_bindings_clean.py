"""LP 1979072, LP 2000078: a leftover binding blocks the next migration."""

import json

import pytest

from neutron_ovn_migration.conf.configuration import read_files
from neutron_ovn_migration.core.writes import Writes
from neutron_ovn_migration.openstack import neutron
from neutron_ovn_migration.openstack.bindings import Cleaner
from tests.ml2.conftest import on
from tests.support import command

# The command needs no driver, and this cloud has the least to do.
pytestmark = pytest.mark.parametrize("cloud", [on("legacy")], indirect=True)


def cleaner_of(cloud):
    return Cleaner(*read_files([str(cloud.config)]).both_clients(None))


def clean(cloud, *arguments):
    return command.run("bindings", "clean", "--config-file", cloud.config, *arguments)


def actions(done):
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    return [entry["action"] for entry in document["bindings"]]


@pytest.fixture
def leftover(boot):
    server = boot()
    server.bind()
    server.tell_nova(migrations=["error", "completed"])
    return server


def test_a_dry_run_and_then_the_next_migration_works(cloud, leftover):
    assert f"on {leftover.dst}: would delete" in clean(cloud).stdout
    assert leftover.dst in leftover.bindings()
    assert actions(clean(cloud, "--apply", "--json")) == ["deleted"]
    assert leftover.bindings() == {leftover.src: "ACTIVE"}
    leftover.bind()


def test_whatever_may_be_in_use_is_kept(cloud, leftover):
    for says in (
        {"migrations": ["accepted"]},  # The conductor has bound; no mark yet.
        {"task": "resize_prep", "status": "RESIZE"},  # Its cross-cell record is hidden.
        {"status": "VERIFY_RESIZE"},
        {"host": leftover.dst},
    ):
        leftover.tell_nova(**says)
        assert actions(clean(cloud, "--apply", "--json")) == ["keep"], says
    del cloud.nova.pages[f"/v2.1/servers/{leftover.id}"]
    assert actions(clean(cloud, "--apply", "--json")) == ["keep"]
    leftover.tell_nova()
    leftover.mark()
    assert actions(clean(cloud, "--apply", "--json", *leftover.ports)) == ["keep"]
    assert leftover.dst in leftover.bindings()


def test_everything_is_kept_if_nova_cannot_be_asked(cloud, leftover, boot):
    other = boot()
    other.bind()
    cloud.nova.pages[f"/v2.1/servers/{other.id}"] = (503, {})
    done = clean(cloud, "--apply", *leftover.ports, *other.ports)
    assert "Nova answered 503" in command.the_one_error(done, 3)
    assert leftover.dst in leftover.bindings()
    assert "no port with the ID" in command.the_one_error(clean(cloud, "../x y"), 2)


def test_each_deletion_is_checked_again(cloud, leftover):
    cleaner = cleaner_of(cloud)
    (planned,) = cleaner.plan()
    assert planned.action == "delete"
    leftover.tell_nova("migrating", "MIGRATING")
    assert cleaner.carry_out(planned, Writes()).action == "keep"
    leftover.tell_nova()
    leftover.activate()
    assert cleaner.carry_out(planned, Writes()).action == "keep"
    assert leftover.bindings()[leftover.dst] == "ACTIVE"


def test_every_page_of_ports_is_read(cloud, boot, monkeypatch):
    server = boot(5)
    server.bind()
    server.tell_nova()
    monkeypatch.setattr(neutron, "PAGE_SIZE", 2)
    plan = cleaner_of(cloud).plan()
    assert sorted(found.port for found in plan) == sorted(server.ports)


def test_paging_survives_the_deletion_of_its_marker(cloud, monkeypatch):
    made = {cloud.create("port", network_id=cloud.network)["id"] for _ in range(5)}
    api, deleted = cleaner_of(cloud)._neutron, set()
    ask = api._request

    def after_a_deletion(*words, **query):
        if query["marker"] in made and not deleted:
            deleted.add(query["marker"])
            cloud.api("DELETE", f"ports/{query['marker']}")
        return ask(*words, **query)

    monkeypatch.setattr(neutron, "PAGE_SIZE", 1)
    monkeypatch.setattr(api, "_request", after_a_deletion)
    listed = [port.id for port in api.ports() if port.id in made]
    assert (sorted(listed), len(deleted)) == (sorted(made), 1)
    for port in made - deleted:
        cloud.api("DELETE", f"ports/{port}")
