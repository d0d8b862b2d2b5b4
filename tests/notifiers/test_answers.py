"""An answer's size costs no memory."""

import contextlib
import socket
import threading

import pytest

from neutron_ovn_migration import DeliveryError, UnreachableError
from neutron_ovn_migration.conf.configuration import read_files
from tests.notifiers.test_nova import READY

SIZE = 256 << 20


@pytest.mark.parametrize(
    "head", ["200 OK", "207 Multi-Status", "307 Moved\r\nLocation: /"]
)
@pytest.mark.parametrize("name", ["webhook", "nova"])
def test_little_of_a_huge_answer_is_read(config, name, head):
    sent = []

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            listener.close()
            client.recv(1 << 16)
            client.sendall(
                f"HTTP/1.1 {head}\r\nContent-Length: {SIZE}\r\n\r\n".encode()
            )
            for _ in range(SIZE >> 20):
                client.sendall(bytes(1 << 20))
                sent.append(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (server := threading.Thread(target=serve)).start()
        text = (
            f"[ovn_migration]\nnotifiers = {name}\n[ovn_migration_webhook]\nurl = {url}\n"
            f"[nova]\nauth_type = none\nendpoint_override = {url}\n"
        )
        notifier, failed = read_files([config(text)]).notifiers()[name], True
        with contextlib.suppress(DeliveryError):
            failed = notifier.notify([READY])
        server.join(30)
    assert len(sent) < 32  # MiB, with what the kernel has buffered.
    assert bool(failed) == (head[:3] not in ("200", "207" * (name == "webhook")))


def test_an_answer_past_the_limit_is_called_so(config, recorder):
    recorder.pages["/servers/big"] = {"server": {"name": "x" * (9 << 20)}}
    text = f"[nova]\nauth_type = none\nendpoint_override = {recorder.url}\n"
    _, nova = read_files([config(text)]).clients()
    with pytest.raises(UnreachableError, match="more than the limit of 8 MiB"):
        nova.server("big")
