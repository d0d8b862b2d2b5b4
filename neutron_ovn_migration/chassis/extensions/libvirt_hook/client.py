"""Asks the chassis agent, and prints what it says. The hook has this file's text.

It must start quickly, with Python 3.6 or later and no site-packages.
"""

import socket
import sys

PATIENCE = 2
#: libvirt's own limit for a domain's XML is 4 MB.
MOST_BYTES = 8 << 20


def ask(path: str, call: str, xml: bytes) -> str:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(PATIENCE)
        agent.connect(path)
        agent.sendall(call.encode() + b"\n" + xml)
        agent.shutdown(socket.SHUT_WR)
        lines = agent.makefile(encoding="ascii")
        agent.settimeout(float(lines.readline()) + PATIENCE)
        answer = lines.readline()
        if not answer.endswith("\n"):
            raise ConnectionError("it hung up")
        return answer


def leave_note(path: str, xml: bytes) -> None:
    """Keep the domain's NICs for an agent that returns. The rest can hold passwords."""
    import re

    nics = b"".join(re.findall(rb"<interface\b.*?</interface>", xml, re.DOTALL))
    with open(path, "wb") as note:
        note.write(b"<domain><devices>" + nics + b"</devices></domain>")


def main(path: str, call: str, note: str) -> None:
    xml = sys.stdin.buffer.read(MOST_BYTES + 1)
    try:
        sys.stdout.write(ask(path, call, xml))
    except (OSError, ValueError) as error:
        print(f"no answer from the chassis agent at {path}: {error}")
        if note:
            leave_note(note, xml)


if __name__ == "__main__":
    main(*sys.argv[1:])
