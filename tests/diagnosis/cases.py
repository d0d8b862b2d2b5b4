"""The registry of faults, each with the finding that it must put first."""

import contextlib

CASES = {}


def provokes(code, severity, *words):
    """The function yields its question, while the fault lasts."""

    def register(function):
        provoke = contextlib.contextmanager(function)
        CASES[function.__name__] = (provoke, code, severity, words)

    return register


def question(*arguments, **options):
    return arguments, options


def ovs(lab, host="dst"):
    return ["--ovs", lab.chassis[host].ovs_remote]


def request(lab, value, port="p"):
    lab.nbctl("--wait=sb", "lsp-set-options", port, *value.split())


def nb(lab, *commands):
    """Several of ovn-nbctl's commands, with no spaces in their words."""
    return lab.nbctl("--wait=sb", *" -- ".join(commands).split())


def set_on(lab, host, **settings):
    pairs = (f'external_ids:{k.replace("_", "-")}="{v}"' for k, v in settings.items())
    lab.chassis[host].vsctl("--no-wait", "set", "Open_vSwitch", ".", *pairs)


def attach(lab, router, switch, mac, network):
    port = f"{router}-{switch}"
    nb(
        lab,
        *(f"--may-exist lr-add {router}", f"--may-exist ls-add {switch}"),
        *(f"lrp-add {router} {port} {mac} {network}", f"lsp-add {switch} to-{port}"),
        *(f"lsp-set-type to-{port} router", f"lsp-set-addresses to-{port} router"),
        f"lsp-set-options to-{port} router-port={port}",
    )


def add_router(lab, *gateways):
    """The router "lr", from "net" to "ext"."""
    attach(lab, "lr", "net", "02:aa:00:00:00:01", "10.255.255.254/8")
    attach(lab, "lr", "ext", "02:aa:00:00:00:02", "203.0.113.1/24")
    for rank, name in enumerate(gateways):
        nb(lab, f"lrp-set-gateway-chassis lr-ext {name} {9 - rank}")


def add_provider_network(lab, *hosts):
    lab.nbctl(
        *("lsp-add", "net", "uplink", "--", "lsp-set-type", "uplink", "localnet", "--"),
        *("lsp-set-options", "uplink", "network_name=public", "--"),
        *("set", "Logical_Switch", "net", "external_ids:neutron\\:mtu=9000"),
    )
    connect(lab, *hosts)


def connect(lab, *hosts):
    """Give each a bridge for "public", with the device "nic"."""
    for name in hosts:
        if (host := lab.chassis[name]).namespace:
            host.namespace.ip("link add nic type veth peer name far", "link set far up")
        host.vsctl(
            *("add-br", "br-ex", "--", "add-port", "br-ex", "nic", "--"),
            *(
                "set",
                "Bridge",
                "br-ex",
                f"datapath_type={'netdev' if host.namespace else 'system'}",
            ),
        )
        set_link(host, "nic", "up")
        set_on(lab, name, ovn_bridge_mappings="public:br-ex")
    lab.settle()


def set_link(host, device, state):
    if host.namespace:
        host.namespace.ip(f"link set {device} {state}")
    else:
        host.vswitchd.appctl("netdev-dummy/set-admin-state", device, state)
    host.vsctl("wait-until", "Interface", device, f"link_state={state}")
