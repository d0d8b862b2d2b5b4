"""The options. [ovn] and [nova] keep Neutron's names and meanings."""

import copy
import socket

from oslo_config import cfg

from neutron_ovn_migration.core.settings import STATUS_ON_TIMEOUT, Settings
from neutron_ovn_migration.notifiers import nova, webhook
from neutron_ovn_migration.openstack import keystone
from neutron_ovn_migration.ovsdb.remotes import Databases

OVS_RUN_DIR = "/var/run/openvswitch"


def _database_options(db: str) -> list[cfg.Opt]:
    title = db.upper()
    return [
        cfg.StrOpt(
            f"ovn_{db}_connection",
            help=f"{title}'s remotes, separated by commas: unix:PATH, tcp:HOST:PORT "
            f"or ssl:HOST:PORT. If unset, OVN_{title}_DB is read.",
        ),
        cfg.StrOpt(f"ovn_{db}_private_key", help=f"PEM key for ssl: to {title}."),
        cfg.StrOpt(f"ovn_{db}_certificate", help="PEM certificate for that key."),
        cfg.StrOpt(f"ovn_{db}_ca_cert", help=f"PEM authority that signed {title}'s."),
    ]


OVN: list[cfg.Opt] = [
    *_database_options("nb"),
    *_database_options("sb"),
    cfg.IntOpt(
        "ovsdb_probe_interval",
        default=int(Databases.probe_interval * 1000),
        min=0,
        help="Milliseconds of silence before a tcp: or ssl: connection is probed. "
        "0 turns probes off.",
    ),
    cfg.FloatOpt(
        "ovsdb_connection_timeout",
        default=Databases.timeout,
        help="Seconds to wait for a database to connect or answer.",
    ),
    cfg.BoolOpt(
        "ovs_create_tap",
        default=Settings.ovs_create_tap,
        help="Whether the destination's interface is plugged before the guest "
        "moves. If not, there is nothing to wait for: every claim is unverified.",
    ),
    cfg.StrOpt(
        "live_migration_activation_strategy",
        default="rarp",
        help="What unblocks the port on its destination: rarp, empty for no "
        "block, or from OVN 25.09 a list of rarp, garp and na.",
    ),
]

OVN_MIGRATION: list[cfg.Opt] = [
    cfg.ListOpt(
        "notifiers",
        default=["log"],
        help="Who hears outcomes: any of log, nova, webhook and plug-ins' names.",
    ),
    cfg.FloatOpt(
        "ready_timeout",
        default=Settings.ready_timeout,
        help="Seconds from the claim until the wait times out.",
    ),
    cfg.FloatOpt(
        "delivery_timeout",
        default=Settings.delivery_timeout,
        help="Seconds for which an outcome's delivery is retried.",
    ),
    cfg.FloatOpt(
        "notifier_timeout",
        default=Settings.notifier_timeout,
        help="Seconds after which one call of a notifier counts as hung, and is "
        "repeated on a new thread.",
    ),
    cfg.StrOpt(
        "on_timeout",
        default=Settings.on_timeout,
        choices=list(STATUS_ON_TIMEOUT),
        help="What Nova hears of a timeout: nothing (log), status failed (fail), "
        "or status completed (release).",
    ),
    cfg.FloatOpt(
        "bump_interval",
        default=Settings.bump_interval,
        help="Least seconds between bumps of nb_cfg, each of which makes every "
        "chassis write to SB. The first after a quiet spell goes at once.",
    ),
    cfg.ListOpt(
        "skip_datapath_types",
        default=[],
        help="Destinations with these datapath types are not waited for. netdev "
        "gives Neutron's rule for DPDK hosts.",
    ),
    cfg.FloatOpt(
        "peer_grace",
        default=Settings.peer_grace,
        help="Seconds to wait, after the destination, for the source and for the "
        "chassis that share the port's network. 0 is off.",
    ),
    cfg.StrOpt(
        "metrics",
        help="[HOST:]PORT on which a service, or the Neutron worker that runs the engine, "
        "serves /metrics, /healthz and /readyz. "
        "Off if unset, and on loopback unless HOST is given.",
    ),
]

OVS: list[cfg.Opt] = [
    cfg.StrOpt(
        "ovsdb_connection",
        help="On a hypervisor, its own Open vSwitch database. If unset, "
        f"db.sock in OVS_RUNDIR or {OVS_RUN_DIR}.",
    ),
]

#: The chassis agent's extensions add their own.
CHASSIS: list[cfg.Opt] = [
    cfg.StrOpt(
        "chassis_name",
        help="For an ovn-controller that was started with -n. If unset, OVN's own "
        "rule: the file system-id-override, else external_ids:system-id.",
    ),
    cfg.StrOpt(
        "state_dir",
        default="/run/neutron-ovn-migration",
        regex=r"^/",
        help="For the hook's socket, haproxy's files, and the record of flaps.",
    ),
    cfg.StrOpt(
        "ovs_run_dir",
        help="The folder of br-int.mgmt. If unset, OVS_RUNDIR, else "
        "that of [ovs] ovsdb_connection's socket.",
    ),
    cfg.StrOpt(
        "ovn_run_dir",
        help="The folder of ovn-controller's control socket. If "
        "unset, OVN_RUNDIR, else ovs_run_dir or 'ovn' beside it.",
    ),
    cfg.StrOpt(
        "libvirt_run_dir",
        default="/run/libvirt/qemu",
        regex=r"^/",
        help="The folder in which libvirt keeps the state of its active domains.",
    ),
]

KUBEVIRT: list[cfg.Opt] = [
    cfg.StrOpt("kubeconfig", help="If unset, the pod's service account is used."),
    cfg.StrOpt(
        "mode",
        default="observe",
        choices=["observe", "assist", "own"],
        help="observe writes nothing to OVN. assist writes early and repairs, beside "
        "Kube-OVN's migration handler. own is for a Kube-OVN with that handler off.",
    ),
    cfg.StrOpt(
        "lease_namespace",
        default="kube-system",
        regex=r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$",
        help="Where the replicas that write keep their Lease.",
    ),
    cfg.BoolOpt(
        "hold",
        help="A held launcher is released once its flows are in. If true, also refuse to "
        "start without the right to do that. If false, release it at once.",
    ),
    cfg.StrOpt(
        "namespace_selector",
        help="A label selector, such as tenant=blue. VMs in other namespaces are left "
        "to Kube-OVN. If unset, all are looked after.",
    ),
]


#: Neutron's own. Its files use the last two in others' values: `$state_path/ca.pem`.
NEUTRONS: list[cfg.Opt] = [
    cfg.IntOpt("agent_down_time", default=75),
    cfg.StrOpt("state_path", default="/var/lib/neutron"),
    cfg.StrOpt("host", default=socket.gethostname()),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Every group, less the options of the chassis agent's extensions."""
    return copy.deepcopy(
        [
            ("ovn", OVN),
            ("ovs", OVS),
            ("ovn_migration", OVN_MIGRATION),
            ("ovn_migration_chassis", CHASSIS),
            ("ovn_migration_kubevirt", KUBEVIRT),
            (webhook.GROUP, webhook.OPTIONS),
            (nova.GROUP, keystone.options("Nova")),
            ("neutron", keystone.options("Neutron")),
        ]
    )
