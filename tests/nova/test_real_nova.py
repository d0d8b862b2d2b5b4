"""The Nova notifier against real Nova, fed by the real engine and ovn-controllers.

Nova's API, conductor, scheduler and two computes run in this process on Nova's
own test fixtures: its hypervisor and its Neutron are fakes, and its live
migration really waits for events. Ours reach it over a socket.
"""

import os

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
# Nova's fixtures move HOME, under which the lab may have to find OVN.
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))

import sys
import threading
from wsgiref import simple_server

import nova.tests.functional  # noqa: F401 (it must come before the rest of Nova)
from keystoneauth1 import adapter, noauth, session
from nova import context
from nova.tests.functional import integrated_helpers

from neutron_ovn_migration import Engine, MigrationEvent, Outcome, Settings
from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.notifiers.nova import NovaNotifier
from neutron_ovn_migration.openstack.bindings import why_keep
from neutron_ovn_migration.openstack.nova import NovaApi
from tests.support.inbox import Inbox
from tests.support.steps import claimed_but_stalled

#: Nova's own deadline. No wait here is as long, so it is never what ends a test.
VIF_PLUGGING_TIMEOUT = 120


class QuietHandler(simple_server.WSGIRequestHandler):
    def log_message(self, *args):
        pass


class TestWithNova(integrated_helpers._IntegratedTestBase):
    ADMIN_API = True
    CAST_AS_CALL = False
    microversion = "latest"

    def _setup_services(self):
        self.flags(
            api_paste_config=f"{sys.prefix}/etc/nova/api-paste.ini", group="wsgi"
        )
        super()._setup_services()

    def setUp(self):
        super().setUp()
        self.serve_the_api()
        second = self.neutron.create_port({"port": self.neutron.port_2})["port"]
        self.ports = [self.neutron.port_1["id"], second["id"]]
        self.server = self._create_server(networks=[{"port": p} for p in self.ports])[
            "id"
        ]
        self._start_compute("other")
        self.flags(vif_plugging_timeout=VIF_PLUGGING_TIMEOUT)
        self.lab = self.enterContext(Lab(("src", "dst"), datapath="dummy"))
        ids = {"neutron:device_id": self.server, "neutron:device_owner": "compute:nova"}
        self.lab.add_ports(*self.ports, on="src", external_ids=ids)

    def serve_the_api(self):
        def as_in_production(environ, **kwargs):
            # The fixture makes every caller an administrator.
            roles = environ["HTTP_X_ROLES"].split(",")
            user, project = (
                environ["HTTP_X_AUTH_USER"],
                environ["HTTP_X_AUTH_PROJECT_ID"],
            )
            return context.RequestContext(user, project, roles=roles, **kwargs)

        self.stub_out(
            "nova.api.auth.NovaKeystoneContext._create_context",
            staticmethod(as_in_production),
        )
        self.httpd = simple_server.make_server(
            "127.0.0.1", 0, self.api_fixture.app(), handler_class=QuietHandler
        )
        threading.Thread(target=self.httpd.serve_forever, daemon=True).start()
        self.addCleanup(self.httpd.server_close)
        self.addCleanup(self.httpd.shutdown)

    def compute_api(self, roles="admin,service"):
        headers = {"X-Auth-User": "neutron", "X-User-Id": "neutron", "X-Roles": roles}
        return adapter.Adapter(
            service_type="compute",
            session=session.Session(
                noauth.NoAuth(f"http://127.0.0.1:{self.httpd.server_port}/v2.1"),
                additional_headers=headers | {"X-Auth-Project-Id": "service"},
            ),
        )

    def start_engine(self, **settings):
        notifiers = [NovaNotifier(self.compute_api()), inbox := Inbox()]
        self.enterContext(Engine(self.lab.databases, notifiers, Settings(**settings)))
        return inbox

    def start_migration(self):
        action = {"os-migrateLive": {"host": None, "block_migration": "auto"}}
        self.api.post_server_action(self.server, action)
        waiters = self.compute.manager.instance_events
        wait_until(
            lambda: len(waiters._events.get(self.server, ())) == 2, "Nova to wait"
        )

    def status(self):
        (migration,) = self.api.api_get("/os-migrations").body["migrations"]
        return migration["status"]

    def ending(self):
        ended = ("completed", "error", "failed")
        wait_until(lambda: self.status() in ended, "the migration's end", 20)
        return self.status()

    def why_keep_a_binding_on(self, host):
        nova = NovaApi(self.compute_api())
        return why_keep(
            host, nova.server(self.server), nova.migration_statuses(self.server)
        )

    def test_two_ports_complete_on_our_events(self):
        inbox = self.start_engine()
        assert self.why_keep_a_binding_on("other") is None
        self.start_migration()
        with claimed_but_stalled(self.lab, *self.ports):
            assert inbox.holds_only()
            assert self.status() == "preparing"
            # The gate goes by this word, and must get it with Neutron's roles.
            assert (
                NovaApi(self.compute_api()).server(self.server).task_state
                == "migrating"
            )
            assert "preparing" in self.why_keep_a_binding_on("other")
        assert self.ending() == "completed"
        wait_until(lambda: self.why_keep_a_binding_on("compute") is None)
        assert "runs on this host" in self.why_keep_a_binding_on("other")

    def test_failed_rolls_back_at_once(self):
        inbox = self.start_engine(ready_timeout=1, on_timeout="fail")
        self.start_migration()
        with claimed_but_stalled(self.lab, *self.ports):
            assert inbox.wait(2).status == "failed"
            assert self.ending() == "error"
        assert self.api.get_server(self.server)["OS-EXT-SRV-ATTR:host"] == "compute"

    def test_a_missing_role_is_named(self):
        event = MigrationEvent(
            port=self.ports[0],
            chassis="dst",
            outcome=Outcome.READY,
            reason="",
            status="completed",
            device_id=self.server,
        )
        assert not NovaNotifier(self.compute_api()).notify([event])
        for roles, cause in (("service", "admin role"), ("member", "403")):
            (failure,) = NovaNotifier(self.compute_api(roles)).notify([event])
            assert cause in failure.reason
            assert not failure.retry
