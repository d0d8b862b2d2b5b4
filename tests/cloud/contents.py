"""The catalog, an image, and networks. Run on the controller, as a module."""

import sys

import openstack

from neutron_ovn_migration.lab.guests import qemu
from tests.cloud.settings import API, PASSWORD

NETWORKS = (1, 2, 3)
VLAN = 100
#: The TCP port on which a guest runs the tests' commands.
SHELL = 2323
_ENDPOINTS = {
    "glance": ("image", "9292"),
    "placement": ("placement", "8778"),
    "nova": ("compute", "8774/v2.1"),
    "neutron": ("network", "9696"),
}
# It takes a lease on each NIC that appears, and on one VLAN of the first.
_INIT = f"""
/busybox mkdir -p /bin /sys /proc /dev; /busybox --install -s /bin
mount -t sysfs sysfs /sys; mount -t proc proc /proc; mount -t devtmpfs dev /dev
cat >/bound <<'END'
#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add "$ip/$mask" dev "$interface"; ip link set "$interface" mtu "$mtu"
[ "$interface" != eth0 ] || ip route add default via "$router"
END
chmod +x /bound
# A switch in userspace finishes no checksums.
rmmod virtio_net; insmod /virtio_net csum=0 gso=0
# QEMU 7.2 loses a NIC's VLAN filter in a migration, and a promiscuous NIC has none.
ip link set eth0 promisc on; ip link add link eth0 name eth0.{VLAN} type vlan id {VLAN}
nc -ll -p {SHELL} -e /bin/sh &
for _ in $(seq 43200); do
    for nic in $(ls /sys/class/net | grep eth); do
        [ -e /seen-$nic ] && continue
        touch /seen-$nic; ip link set $nic up
        udhcpc -i $nic -s /bound -O mtu -q -n -t 30 -T 2 >/dev/console 2>&1 &
    done
    sleep 2
done
"""


def peer_mac(number):
    return f"02:fc:00:00:00:{number:02x}"


def catalog(cloud):
    keystone = cloud.identity
    project = keystone.create_project(name="service", domain_id="default")
    for name, (kind, rest) in _ENDPOINTS.items():
        user = keystone.create_user(name=name, password=PASSWORD, domain_id="default")
        for role in ("admin", "service"):
            keystone.assign_project_role_to_user(
                project, user, keystone.find_role(role)
            )
        service = keystone.create_service(name=name, type=kind)
        for interface in ("public", "internal"):
            keystone.create_endpoint(
                service_id=service.id,
                interface=interface,
                region_id="RegionOne",
                url=f"http://{API}:{rest}",
            )


def image(cloud):
    def upload(name, data, kind, container, **properties):
        return cloud.image.create_image(
            name,
            data=data,
            disk_format=kind,
            container_format=container,
            visibility="public",
            validate_checksum=False,
            meta=properties,
        ).id

    root = qemu.require_files()
    kernel = next(root.glob("boot/vmlinuz-*")).read_bytes()
    modules = (*qemu.VIRTIO, "llc", "stp", "garp", "mrp", "8021q")
    upload(
        *("guest", bytes(1 << 20), "raw", "bare"),
        kernel_id=upload("kernel", kernel, "aki", "aki"),
        ramdisk_id=upload("initrd", qemu.initrd(root, modules, _INIT), "ari", "ari"),
        os_command_line="console=ttyS0 quiet ipv6.disable=1 mitigations=off "
        "cryptomgr.notests no_timer_check",
    )
    for name, megabytes in (("tiny", 128), ("small", 160)):
        cloud.compute.create_flavor(name=name, ram=megabytes, vcpus=1, disk=1)


def networks(cloud):
    """Each has a port on the gateway, through which the controller pings."""
    neutron = cloud.network
    public = neutron.create_network(
        name="public",
        is_router_external=True,
        provider_network_type="flat",
        provider_physical_network="public",
    )
    neutron.create_subnet(
        network_id=public.id, ip_version=4, cidr="192.0.2.0/24", is_dhcp_enabled=False
    )
    router = neutron.create_router(external_gateway_info={"network_id": public.id})
    for number in NETWORKS:
        network = neutron.create_network(name=f"net{number}")
        subnet = neutron.create_subnet(
            network_id=network.id, ip_version=4, cidr=f"10.0.{number}.0/24"
        )
        if number == 1:
            neutron.add_interface_to_router(router, subnet.id)
        neutron.create_port(
            name=f"peer{number}",
            network_id=network.id,
            mac_address=peer_mac(number),
            fixed_ips=[{"ip_address": f"10.0.{number}.250"}],
            binding_host_id="gw",
            is_port_security_enabled=False,
        )
    project = cloud.current_project_id
    (group,) = neutron.security_groups(name="default", project_id=project)
    neutron.create_security_group_rule(
        security_group_id=group.id, direction="ingress", protocol="icmp"
    )
    neutron.create_security_group_rule(
        security_group_id=group.id,
        direction="ingress",
        protocol="tcp",
        port_range_min=SHELL,
        port_range_max=SHELL,
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](openstack.connect("envvars"))
