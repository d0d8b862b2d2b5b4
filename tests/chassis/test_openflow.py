import contextlib
import socket
import struct
import tempfile
import threading

from hypothesis import given, settings
from hypothesis import strategies as st

from neutron_ovn_migration import UnreachableError
from neutron_ovn_migration.chassis.switch import openflow
from neutron_ovn_migration.chassis.switch.bridge import Bridge


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=40))
def test_a_reply_of_any_length_is_an_answer_or_an_outage(body):
    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            client.sendall(struct.pack("!BBHI", 4, 0, 8, 0))
            client.sendall(struct.pack("!BBHI", 4, 19, 8 + len(body), 0) + body)
            client.shutdown(socket.SHUT_WR)
            client.makefile("rb").read()

    with tempfile.TemporaryDirectory() as folder:
        path, answer = f"{folder}/mgmt", None
        with socket.create_server(path, family=socket.AF_UNIX) as listener:
            (thread := threading.Thread(target=serve)).start()
            with (
                contextlib.suppress(UnreachableError),
                openflow.connected(path) as channel,
            ):
                answer = Bridge(channel).admits("0000000a", 1)
            thread.join()
    is_whole = len(body) >= 28 and not body[3] & 1
    assert (answer is not None) == is_whole
