"""Asks the chassis agent, and prints what it says. The hook has this file's text.

It must start quickly, with Python 3.6 or later and no site-packages.
"""

import socket
import sys

PATIENCE = 2


def ask(path: str, call: str) -> str:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(PATIENCE)
        agent.connect(path)
        agent.sendall(call.encode() + b"\n" + sys.stdin.buffer.read())
        agent.shutdown(socket.SHUT_WR)
        lines = agent.makefile(encoding="ascii")
        agent.settimeout(float(lines.readline()) + PATIENCE)
        answer = lines.readline()
        if not answer.endswith("\n"):
            raise ConnectionError("it hung up")
        return answer


if __name__ == "__main__":
    try:
        sys.stdout.write(ask(*sys.argv[1:]))
    except (OSError, ValueError) as error:
        print(f"no answer from the chassis agent at {sys.argv[1]}: {error}")
