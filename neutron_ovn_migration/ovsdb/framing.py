"""Splits a stream into JSON-RPC messages, with the standard library's C parser."""

import collections
import json

from neutron_ovn_migration.ovsdb.operations import Json

_DECODER = json.JSONDecoder()


class Framer:
    """A buffer that turns the bytes it is fed into `messages`."""

    def __init__(self) -> None:
        self._received = bytearray()
        self.messages: collections.deque[dict[str, Json]] = collections.deque()

    def feed(self, data: bytes) -> None:
        """Add bytes from the stream. Raises ConnectionError if they are not JSON-RPC."""
        self._received += data
        if bytes(self._received[:64]).lstrip()[:1] not in (b"", b"{"):
            raise ConnectionError("what answers there does not speak OVSDB")
        # A server sends whole messages, so after any other byte more is coming.
        if not self._received[-64:].rstrip().endswith(b"}"):
            return
        text = self._received.decode(errors="replace")
        start = 0
        try:
            while (start := text.find("{", start)) >= 0:
                message, start = _DECODER.raw_decode(text, start)
                self.messages.append(message)
        except ValueError:  # That was an inner brace.
            self._received = bytearray(text[start:].encode())
        else:
            self._received.clear()
