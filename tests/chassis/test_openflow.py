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


def test_taking_frames_does_not_block_on_what_another_call_has_read():
    ours, switch = socket.socketpair()
    with ours, switch:
        ours.settimeout(2)
        hello, echo, done = (struct.pack("!BBHI", 4, kind, 8, 0) for kind in (0, 2, 21))
        switch.sendall(hello)
        channel = openflow.Channel(ours)
        switch.sendall(echo + done)
        channel.barrier()
        assert channel.take_frames(0.01) == []
