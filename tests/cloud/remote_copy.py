"""Stands in for ssh and scp, with which Nova copies disks in a cold move.

    remote_copy.py HOME ssh|scp ARGUMENT...

Every compute has its own folder mounted on HOME/instances. This names the other's.
"""

import os
import sys

home, program, *words = sys.argv[1:]


def there(address, path):
    node = f"hv{int(address.rpartition('.')[2]) - 10}"
    return path.replace(f"{home}/instances", f"{home}/{node}/instances")


if program == "ssh":
    address, *command = words[2:] if words[0] == "-o" else words
    os.execvp(command[0], [there(address, word) for word in command])
os.execvp("cp", ["cp", "-r", words[-2], there(*words[-1].split(":", 1))])
