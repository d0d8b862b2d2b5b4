"""Real connections of a guest with two NICs, and the longest that each waits for it.

On each of them this end asks, and the guest only ever answers.
"""

import contextlib
import math
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cloud.contents import SHELL

_NEAR, _SECOND, _OUTSIDE = "10.0.1.250", "10.0.2.250", "192.0.2.1"
_OFTEN, _SELDOM = 0.02, 2
INBOUND = "TCP in"
#: Whom the guest calls, by which protocol, and the seconds between questions. With "in",
#: the guest is called, on that address or its first.
KINDS = {
    INBOUND: (None, "in", _OFTEN),
    "TCP out": (_NEAR, "tcp", _OFTEN),
    "TCP out, seldom asked": (_NEAR, "tcp", _SELDOM),
    "TCP out, second NIC": (_SECOND, "tcp", _OFTEN),
    "UDP out": (_NEAR, "udp", _OFTEN),
    "TCP by SNAT": (_OUTSIDE, "tcp", _OFTEN),
    "TCP by SNAT, seldom asked": (_OUTSIDE, "tcp", _SELDOM),
    "UDP by SNAT": (_OUTSIDE, "udp", _OFTEN),
}
#: Seconds of silence after which a connection is lost.
_LOST_AFTER = 15


def through(*floating_ips):
    """The kinds for a guest's own floating IP, and then for any others."""
    inbound = {f"TCP in, to {each}": (each, "in", _OFTEN) for each in floating_ips}
    return inbound | {"TCP out": (_OUTSIDE, "tcp", _OFTEN)}


def install(server):
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("echo.c"), Path(folder, "echo")
        subprocess.run(
            ["gcc", "-Os", "-static", "-s", "-o", program, source], check=True
        )
        with (
            socket.create_server((_NEAR, 0)) as listener,
            ThreadPoolExecutor(1) as pool,
        ):
            listener.settimeout(60)
            port = listener.getsockname()[1]
            fetched = pool.submit(
                server.sh, f"nc {_NEAR} {port} -e dd of=/echo; chmod +x /echo"
            )
            with listener.accept()[0] as link:
                link.sendall(program.read_bytes())
            fetched.result()


@contextlib.contextmanager
def talking(server, kinds=KINDS):
    """Afterwards the dictionary has each kind's longest stall, or infinity if it was lost."""
    stalls, stop = {}, threading.Event()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(kinds)) as pool:
        links = {
            name: stack.enter_context(_open(server, *kinds[name][:2])) for name in kinds
        }
        asking = {n: pool.submit(_ask, links[n], kinds[n][2], stop) for n in kinds}
        try:
            yield stalls
            time.sleep(3)  # Nova's activation reaches OVN after it has finished.
        finally:
            stop.set()
        stalls |= {name: round(each.result(), 2) for name, each in asking.items()}
    server.sh("killall echo")
    print("Stalls:", stalls, flush=True)


def _open(server, address, protocol):
    if protocol == "in":
        link = socket.create_connection((address or min(server.addresses), SHELL), 60)
        link.sendall(b"echo -n !; exec cat\n")
        link.recv(1)
    else:
        kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
        link = socket.socket(socket.AF_INET, kind)
        link.settimeout(60)
        link.bind((address, 0))
        call = f"/echo {address} {link.getsockname()[1]} {protocol} <&- >&- 2>&- & true"
        if protocol == "udp":
            server.sh(call)
            link.connect(link.recvfrom(1)[1])
            return link
        with link as listener:
            listener.listen()
            server.sh(call)
            link = listener.accept()[0]
        link.recv(1)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _ask(link, interval, stop):
    longest, is_udp = 0, link.type == socket.SOCK_DGRAM
    link.settimeout(interval if is_udp else _LOST_AFTER)
    for _ in range(100_000):
        is_last, began = stop.wait(interval), time.monotonic()
        answer = b""
        while not answer and time.monotonic() < began + _LOST_AFTER:
            try:
                link.send(b".")
                answer = link.recv(1)
            except TimeoutError:
                continue
            except OSError:
                break
        if not answer:
            return math.inf
        longest = max(longest, time.monotonic() - began)
        if is_last:
            break
    return longest
