"""Under eventlet, a thread that waits without yielding stops the whole API worker."""

import subprocess
import sys

# Neutron too imports socketserver, through its logging, before it patches the library.
WORKER = """
import socketserver
import eventlet
eventlet.monkey_patch()

import sys, time, urllib.request
import prometheus_client
from neutron_ovn_migration.service.http import serving

with serving(sys.argv[1], prometheus_client.CollectorRegistry(), lambda: True, {}):
    time.sleep(1)
    print(urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/healthz").status)
"""


def test_other_threads_run_while_metrics_are_served(tcp_port):
    argv = [sys.executable, "-c", WORKER, str(tcp_port)]
    assert subprocess.check_output(argv, text=True, timeout=30) == "200\n"
