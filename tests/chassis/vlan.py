"""A VLAN device for a guest, made of a TAP, since a kernel may have no 802.1Q."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import threading

_TUNSETIFF, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
_SOL_PACKET, _PACKET_AUXDATA, _ALL_PROTOCOLS = 263, 8, 3


@contextlib.contextmanager
def vlan_device(guest, name, tag):
    def make():
        tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(
            tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITHOUT_HEADER)
        )
        trunk = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        trunk.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
        trunk.bind(("idle2", _ALL_PROTOCOLS))  # The spare port of the guest's bridge.
        return tap, trunk

    def relay():
        while not stop.is_set():
            ready = select.select([tap, trunk], [], [], 0.1)[0]
            if tap in ready:
                frame = os.read(tap, 2000)
                trunk.send(frame[:12] + struct.pack("!HH", 0x8100, tag) + frame[12:])
            if trunk in ready:  # The kernel has moved the tag out of the frame.
                frame, ((_, _, details),), *_ = trunk.recvmsg(2000, 64)
                if struct.unpack_from("=16xH", details)[0] == tag:
                    with contextlib.suppress(OSError):  # It is not up yet.
                        os.write(tap, frame)

    (tap, trunk), stop = guest.namespace.call(make), threading.Event()
    (thread := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        trunk.close()
        os.close(tap)
