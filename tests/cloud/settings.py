"""The services' files. Whatever is not an address or a path has its reason beside it."""

import sys

API = "198.51.100.1"
#: Nothing listens outside the cloud's own namespaces.
PASSWORD = "lab-only"
NO_TAP = "ovs_create_tap = false"


def _sql(ctl, name):
    return f"mysql+pymysql://root@localhost/{name}?unix_socket={ctl}/sql.sock"


def _login(user):
    return f"""auth_type = password
auth_url = http://{API}:5000/v3
username = {user}
password = {PASSWORD}
project_name = service
user_domain_id = default
project_domain_id = default
region_name = RegionOne"""


def _service(home, user):
    """It ends [DEFAULT]."""
    return f"""transport_url = rabbit://guest:guest@{API}:5672/
[oslo_messaging_rabbit]
# The whole cloud shares a few cores, so heartbeats come late.
heartbeat_timeout_threshold = 0
[oslo_concurrency]
lock_path = {home}/lock
[keystone_authtoken]
www_authenticate_uri = http://{API}:5000/v3
{_login(user)}"""


def controller(home):
    """By path below the controller's folder."""
    ctl = home / "ctl"
    return {
        "keystone/keystone.conf": f"""[database]
connection = {_sql(ctl, "keystone")}
[identity]
# Each login would take a core for a third of a second.
password_hash_rounds = 4
[cache]
# One process serves it, so it needs no memcached.
backend = oslo_cache.dict
[fernet_tokens]
key_repository = {ctl}/keystone/fernet
[fernet_receipts]
key_repository = {ctl}/keystone/fernet
[credential]
key_repository = {ctl}/keystone/credential
""",
        "glance/glance-api.conf": f"""[DEFAULT]
enabled_backends = files:file
{_service(home, "glance")}
[database]
connection = {_sql(ctl, "glance")}
[paste_deploy]
flavor = keystone
config_file = {sys.prefix}/etc/glance/glance-api-paste.ini
[glance_store]
default_backend = files
[files]
filesystem_store_datadir = {ctl}/glance/images
[image_format]
# It takes a kernel's first sector for a partition table.
require_image_format_match = false
""",
        "placement/placement.conf": f"""[DEFAULT]
{_service(home, "placement")}
[placement_database]
connection = {_sql(ctl, "placement")}
""",
        "nova/nova.conf": f"""{_nova(home, ctl, API)}
[wsgi]
api_paste_config = {sys.prefix}/etc/nova/api-paste.ini
[api_database]
connection = {_sql(ctl, "nova_api")}
[database]
connection = {_sql(ctl, "nova")}
[conductor]
# The default is one for each core.
workers = 1
[scheduler]
workers = 1
[quota]
# The tests have more servers than the default of 10.
instances = 100
cores = 100
""",
        "rabbit/rabbitmq.conf": "# The computes log in as guest.\nloopback_users = none\n",
    }


def nova_cell0(home):
    return _sql(home / "ctl", "nova_cell0")


def _nova(home, folder, address, more=""):
    return f"""[DEFAULT]
state_path = {folder}/nova
instances_path = {home}/instances
my_ip = {address}
# Under emulation on few cores, preparing a destination can take over a minute.
rpc_response_timeout = 180
# The guest has no ACPI daemon, so Nova would wait a minute at each stop.
shutdown_timeout = 1
# Every compute sees this machine's few cores and one disk as its own.
initial_cpu_allocation_ratio = 32
initial_disk_allocation_ratio = 4
{more}
{_service(home, "nova")}
[service_user]
# Nova's guide requires it, and Neutron lets only services touch bindings.
send_service_user_token = true
{_login("nova")}
[neutron]
{_login("nova")}
# For the chassis agent's metadata proxy.
service_metadata_proxy = true
metadata_proxy_shared_secret = {PASSWORD}
[placement]
{_login("nova")}
[vnc]
# No console proxy runs.
enabled = false
[workarounds]
# As in Glance, but here a migration's destination would refuse the kernel.
disable_deep_image_inspection = true"""


def neutron(home, driver, more):
    ctl = home / "ctl"
    return {
        "neutron/neutron.conf": f"""[DEFAULT]
state_path = {ctl}/neutron
api_paste_config = {sys.prefix}/etc/neutron/api-paste.ini
core_plugin = ml2
service_plugins = ovn-router,trunk
# The defaults follow the cores.
api_workers = 2
rpc_workers = 1
# OVN has no agents that use the bus.
rpc_state_report_workers = 0
dhcp_agent_notification = false
{_service(home, "neutron")}
[database]
connection = {_sql(ctl, "neutron")}
[nova]
{_login("neutron")}
[placement]
{_login("neutron")}
""",
        "neutron/ml2_conf.ini": f"""[ml2]
mechanism_drivers = ovn{",ovn-migration" * driver}
type_drivers = geneve,flat,vlan
tenant_network_types = geneve
extension_drivers = port_security
[ml2_type_geneve]
vni_ranges = 1:1000
# OVN's own minimum.
max_header_size = 38
[ovn]
ovn_nb_connection = unix:{ctl}/nb.sock
ovn_sb_connection = unix:{ctl}/sb.sock
# The usual choice, and the harder case for a migration.
enable_distributed_floating_ip = true
# Else guests would be given this machine's resolvers.
dns_servers = 127.0.0.1
# Gives each network a metadata port.
ovn_metadata_enabled = true
{more}
""",
        "neutron/fair.py": """\
# Neutron skips its own barrier on a userspace switch, which is all that can run
# here. For a fair comparison, it is told that these are kernel switches.
from types import SimpleNamespace
from neutron.plugins.ml2.drivers.ovn.mech_driver.ovsdb import ovsdb_monitor
ovsdb_monitor.ovs_constants = SimpleNamespace(OVS_DATAPATH_SYSTEM="netdev")
from neutron.wsgi.api import application
""",
    }


def compute(home, node, more):
    """By path below that node's folder."""
    folder = node.folder
    helper = f"{sys.prefix}/bin/privsep-helper --config-file {folder}/nova/nova.conf"
    own = f"""host = {node.name}
compute_driver = libvirt.LibvirtDriver
# The default of 1 would keep a host's servers from being claimed together.
max_concurrent_live_migrations = 8"""
    return {
        "nova/nova.conf": f"""{_nova(home, folder, node.address, own)}
[libvirt]
# There is no KVM.
virt_type = qemu
cpu_mode = none
# Else each emulated guest may take a gigabyte for translated code.
tb_cache_size = 32
connection_uri = qemu+unix:///system?socket={folder}/run/libvirt/libvirt-sock
live_migration_inbound_addr = {node.address}
[os_vif_ovs]
ovsdb_connection = unix:{folder}/ovs.sock
# Nova runs as root, so these need no sudo.
[nova_sys_admin]
helper_command = {helper}
[vif_plug_ovs_privileged]
helper_command = {helper}
{more}""",
        # Migrations go over plain TCP, and each node is a host of its own to libvirt.
        "libvirt/etc/libvirtd.conf": f"""listen_tls = 0
listen_tcp = 1
listen_addr = "{node.address}"
auth_tcp = "none"
auth_unix_rw = "none"
auth_unix_ro = "none"
host_uuid = "{node.uuid}"
""",
        # A node has no cgroups, security modules or users of its own.
        "libvirt/etc/qemu.conf": """user = "root"
group = "root"
security_driver = "none"
dynamic_ownership = 0
remember_owner = 0
cgroup_controllers = []
namespaces = []
max_core = 0
""",
    }
