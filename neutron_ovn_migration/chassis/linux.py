"""What Linux offers only through an ioctl."""

import array
import fcntl
import socket
import struct

_SIOCETHTOOL = 0x8946
_ETHTOOL_STXCSUM = 0x17


def finish_checksums(beside: socket.socket, device: str) -> None:
    """Turn offloading off: a userspace switch would pass unfinished checksums on.

    `beside` is any socket in the device's namespace.
    """
    command = array.array("I", [_ETHTOOL_STXCSUM, 0])
    request = struct.pack("16sP16x", device.encode(), command.buffer_info()[0])
    fcntl.ioctl(beside, _SIOCETHTOOL, request)
