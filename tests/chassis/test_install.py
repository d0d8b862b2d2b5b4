"""`chassis install` and its kin. systemctl is a stand-in, and SELinux only its files."""

import json
import os
import shlex
import subprocess

import pytest

from tests.support.command import COMMAND, run, the_one_error

UNIT = "etc/systemd/system/neutron-ovn-migration-chassis.service"
HOOK = "etc/libvirt/hooks/qemu.d/ovn-migration"


def command_in(root):
    (line,) = (x for x in (root / UNIT).read_text().splitlines() if "ExecStart=" in x)
    return shlex.split(line.partition("=")[2].replace("%%", "%"))


def files_in(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def test_the_unit_starts_an_agent_that_works(lab, background, chassis_config, tmp_path):
    root, file = tmp_path / "root", tmp_path / "100% 'mine'.conf"
    os.rename(chassis_config(lab), file)
    flags = ("--root", root, "--config-file", file, "--json")
    done = json.loads(run("chassis", "install", *flags, PATH="").stdout)
    assert done["unit"] == {"path": str(root / UNIT), "changed": True}
    assert files_in(root) == {UNIT, HOOK}
    assert os.path.isabs(command_in(root)[0])
    background(command=command_in(root), PATH="").wait_for_log("Watching chassis")
    again = json.loads(run("chassis", "install", *flags).stdout)
    assert [each["changed"] for each in again.values()] == [False, False]
    assert run("chassis", "remove", "--root", root, PATH="").returncode == 0
    assert files_in(root) == set()


def test_the_usual_file_is_passed_on_if_it_is_there(tmp_path):
    run("chassis", "install", "--root", tmp_path)
    assert command_in(tmp_path)[1:] == ["chassis", "agent"]
    (file := tmp_path / "etc/neutron-ovn-migration/chassis.conf").parent.mkdir()
    file.write_text("[ovn_migration_chassis]\nstate_dir = /run/mine")
    run("chassis", "install", "--root", tmp_path, "--ovs", "unix:/x")
    assert " ".join(command_in(tmp_path)[3:]) == (
        "--config-file /etc/neutron-ovn-migration/chassis.conf --ovs unix:/x"
    )
    assert "state=/run/mine" in (tmp_path / HOOK).read_text()


def test_systemd_and_libvirt_are_told(as_root, tmp_path):
    (systemctl := tmp_path / "systemctl").write_text(
        f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\n[ "$3" != virtqemud ]\n'
    )
    systemctl.chmod(0o755)
    script = f"""mount -t tmpfs none /etc; PATH={tmp_path}:$PATH
        "$@" install; test -x /{HOOK} -a -f /{UNIT}; "$@" remove; test ! -e /{UNIT}"""
    argv = ["unshare", "--mount", "sh", "-ec", script, "sh", *COMMAND, "chassis"]
    subprocess.run(argv, check=True, timeout=120)
    calls = (tmp_path / "calls").read_text().replace(os.path.basename(UNIT), "UNIT")
    assert calls.splitlines() == [
        *("daemon-reload", "enable UNIT", "restart --no-block UNIT"),
        *(
            "is-active --quiet libvirtd",
            "reload libvirtd",
            "is-active --quiet virtqemud",
        ),
        *("disable --now UNIT", "daemon-reload"),
    ]


@pytest.mark.parametrize(
    ("enforce", "boolean", "modular", "refused"),
    [
        ("1", "0 0", False, True),
        ("1", "1 1", True, True),
        ("1", "1 1", False, False),
        ("0", "0 0", True, False),
    ],
)
def test_it_refuses_where_selinux_would_stop_every_guest(
    tmp_path, config, enforce, boolean, modular, refused
):
    (selinux := tmp_path / "sys/fs/selinux/booleans").mkdir(parents=True)
    (selinux / "virt_hooks_unconfined").write_text(boolean)
    (selinux.parent / "enforce").write_text(enforce)
    if modular:
        (tmp_path / "run/libvirt/virtqemud-sock").mkdir(parents=True)
    done = run(*(install := ("chassis", "install", "--root", tmp_path)))
    if refused:
        assert "SELinux" in the_one_error(done, 2)
        assert not (tmp_path / "etc").exists()
        run(
            *install,
            "--config-file",
            config("[ovn_migration_chassis]\nlibvirt_hook = no"),
        )
        assert ((tmp_path / UNIT).exists(), (tmp_path / HOOK).exists()) == (True, False)
        run(*install, "--ignore-selinux")
    assert (tmp_path / HOOK).exists()


def test_other_hooks_are_left_alone(tmp_path):
    def hook(step):
        return json.loads(
            run("chassis", "hook", step, "--dir", folder, "--json").stdout
        )

    ours = (folder := tmp_path / "hooks/qemu.d") / "ovn-migration"
    assert hook("install") == {
        "path": str(ours),
        "changed": True,
        "reload_needed": True,
        "selinux_enforcing": False,
    }
    assert os.access(ours, os.X_OK)
    assert hook("install")["changed"] is False
    assert [hook("remove")["changed"] for _ in range(2)] == [True, False]
    (other := folder / "other").write_text("#!/bin/sh\n")
    other.chmod(0o755)
    assert hook("install")["reload_needed"] is False
    hook("remove")
    assert list(folder.iterdir()) == [other]
    other.rename(ours)
    for step in ("install", "remove"):
        assert "somebody else's" in hook(step)["error"]
    assert ours.read_text() == "#!/bin/sh\n"


def test_a_hook_that_is_turned_off_is_removed(tmp_path, config):
    run("chassis", "install", "--root", tmp_path / "root")
    file = config("[ovn_migration_chassis]\nlibvirt_hook = false")
    run("chassis", "install", "--root", tmp_path / "root", "--config-file", file)
    assert files_in(tmp_path / "root") == {UNIT}


@pytest.mark.parametrize(
    ("text", "flags", "named"),
    [
        ("manage_ports = true\nlibvirt_hook = false", (), "needs libvirt_hook"),
        ("", ("--sb", "nonsense"), "nonsense"),
    ],
)
def test_what_could_not_start_is_not_installed(tmp_path, config, text, flags, named):
    root, file = tmp_path / "root", config(f"[ovn_migration_chassis]\n{text}")
    done = run("chassis", "install", "--root", root, "--config-file", file, *flags)
    assert named in the_one_error(done, 2)
    assert not root.exists()
