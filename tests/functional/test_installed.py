"""The package as a user gets it, far from the checkout. Needs a package index."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_image_is_given_all_that_the_package_is_built_from(tmp_path):
    recipe = (ROOT / "etc/kubevirt/Containerfile").read_text()
    for line in re.findall(r"^COPY (.*) /src", recipe, re.M):
        run("cp", "-r", *line.split(), tmp_path, cwd=ROOT)
    run(sys.executable, "-m", "build", "--wheel", cwd=tmp_path)
    assert list(tmp_path.glob("dist/*.whl"))


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)]
)
def test_the_demo_runs_when_installed(tmp_path, origin):
    source = tmp_path / "source"
    litter = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist")
    shutil.copytree(ROOT, source, ignore=litter)
    if origin == "wheel":
        # By way of the sdist, so that it must be whole too.
        run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for arguments in (
            ["init"],
            ["add", "."],
            ["commit", "--no-gpg-sign", "-m", "."],
        ):
            run(*git, *arguments, cwd=source)
        requirement = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", requirement, cwd=tmp_path)
    shutil.rmtree(source)
    output = run(
        "venv/bin/neutron-ovn-migration", "demo", "--flows", "2000", cwd=tmp_path
    )
    assert " when ready " in output.splitlines()[-1]
    assert " 0 of 2," in output.splitlines()[-1]
    run(
        "venv/bin/neutron-ovn-migration",
        "chassis",
        "install",
        "--root=root",
        cwd=tmp_path,
    )
    hook = "root/etc/libvirt/hooks/qemu.d/ovn-migration"
    assert run(hook, "vm", "reconnect", "begin", "-", cwd=tmp_path) == ""
    (unit,) = tmp_path.glob("root/etc/systemd/system/*")
    start = f"ExecStart={tmp_path}/venv/bin/neutron-ovn-migration chassis agent\n"
    assert start in unit.read_text()
    assert {
        path.name for path in tmp_path.glob("venv/share/neutron-ovn-migration/*")
    } == {path.name for path in ROOT.glob("etc/*") if path.is_file()}
    assert list(
        tmp_path.glob("venv/lib/*/site-packages/neutron_ovn_migration/py.typed")
    )
    if origin == "wheel":
        shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "sdist")
        (sdist,) = (tmp_path / "sdist").iterdir()
        run(sys.executable, "-m", "pytest", "--collect-only", cwd=sdist)
        # These read the manual, the samples and the stored files.
        some = ("functional/test_docs.py", "functional/test_stored.py", "conf")
        run(sys.executable, "-m", "pytest", *(f"tests/{x}" for x in some), cwd=sdist)
