"""Asks the read-only commands, live and through a snapshot, and compares."""

import json
import re

from tests.support.command import remotes, run

#: A Neutron port's name in OVN.
UUID = "0b9d6c7e-5a41-4f0e-8c3d-2e7f1a6b4c58"


OF_A_RELEASE = ("request-may-be-overlooked", "bump-may-recompute")


def answer(done):
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    errors = [f for f in report["findings"] if f["severity"] == "error"]
    assert done.returncode == bool(errors)
    # So that no other test depends on which OVN the lab has.
    found = report["findings"]
    report["of_release"] = [each for each in found if each["code"] in OF_A_RELEASE]
    report["findings"] = [each for each in found if each["code"] not in OF_A_RELEASE]
    report["codes"] = [finding["code"] for finding in report["findings"]]
    report["errors"] = [finding["code"] for finding in errors]
    report["first"] = json.dumps(report["findings"][:1])
    return report


def ask(lab, *question, evidence=(), observe=0.3, ports=()):
    """The live answer, once it is seen to agree with a snapshot's."""
    live = [*remotes(lab), "--observe", observe, *evidence]
    report = answer(run(*question, "--json", *live))
    saved = run("snapshot", file := lab.folder / "snapshot.json", *ports, *live)
    assert saved.returncode == 0, saved.stderr
    assert "hunter2" not in file.read_text()
    pairs = zip(evidence[::2], evidence[1::2], strict=True)
    configuration = [word for pair in pairs if "--config-file" in pair for word in pair]
    offline = answer(run(*question, "--json", "--from-snapshot", file, *configuration))

    def gist(report):
        return [
            (f["code"], f["severity"], f["port"], re.sub(r"\d+", "N", f["summary"]))
            for f in report["findings"]
        ]

    assert gist(offline) == gist(report)
    assert offline.get("stage") == report.get("stage")
    return report
