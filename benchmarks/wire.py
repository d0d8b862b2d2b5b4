"""OVSDB's JSON-RPC with nothing on top, for the floor and the simulated fleet."""

import json
import socket

_DECODER = json.JSONDecoder()


class Wire:
    def __init__(self, remote: str, database: str) -> None:
        self.database, self._text = database, ""
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(remote.removeprefix("unix:"))

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, method: str, *params: object, id: object = 0) -> None:
        message = {"id": id, "method": method, "params": [self.database, *params]}
        self._socket.sendall(json.dumps(message).encode())

    def receive(self) -> list[dict]:
        """The whole messages that one read completes."""
        if not (data := self._socket.recv(1 << 22)):
            raise SystemExit
        self._text += data.decode()
        messages = []
        while self._text.endswith("}"):
            try:
                message, end = _DECODER.raw_decode(self._text)
            except ValueError:
                break
            messages.append(message)
            self._text = self._text[end:]
        return messages
