import subprocess
import sys

import pytest
from ovsdbapp.event import RowEvent

import neutron_ovn_migration as package


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_importing_starts_nothing_and_registers_no_option():
    assert python(
        "import threading, oslo_config.cfg as cfg\n"
        "before = set(cfg.CONF)\n"
        "from neutron_ovn_migration import *\n"
        "import neutron_ovn_migration.conf.configuration, neutron_ovn_migration.lab\n"
        "print(threading.active_count(), len(set(cfg.CONF) - before))"
    ) == ["1", "0"]


def test_help_loads_no_large_library():
    loaded = python(
        "import sys, neutron_ovn_migration.cli.main as main\n"
        "main.build_parser(); print(*sys.modules)"
    )
    assert not {"ovs", "oslo_config", "requests"} & set(loaded)


def test_the_events_are_row_events():
    assert issubclass(package.PortBindingChassisUpdateEvent, RowEvent)
    assert issubclass(package.WaitForChassisNbCfgEvent, RowEvent)
    assert package.WaitForChassisNbCfgEvent.ONETIME


async def never_awaited(event):
    pass


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"notifiers": []}, "at least one"),
        ({"notifiers": [never_awaited]}, "asynchronous"),
    ],
)
def test_wrong_arguments_are_named(changes, cause):
    databases = package.Databases(nb="unix:/nb", sb="unix:/sb")
    with pytest.raises(package.ConfigError, match=cause):
        package.Engine(**{"databases": databases, "notifiers": [print], **changes})


def test_a_signal_that_lands_in_a_finalizer_still_stops_the_command():
    assert python(
        "import signal, time, neutron_ovn_migration.cli.main as main\n"
        "class Unlucky:\n"
        "    def __del__(self): signal.raise_signal(signal.SIGTERM)\n"
        "main.lab._fetch = lambda _: Unlucky() and time.sleep(20)\n"
        "print(main.main(['lab', 'fetch']))"
    ) == ["143"]
