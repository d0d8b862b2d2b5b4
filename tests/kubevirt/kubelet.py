"""A stand-in for the kubelet, which runs a pod's init container for real."""

import re
import subprocess
import threading
import time


class InitContainer:
    """Its downward API files follow the pod. Deleting the pod sends SIGTERM."""

    def __init__(self, vm, pod, folder, deadline=None):
        self._call, self._path, self._folder = vm.call, f"{vm.pods}/{pod}", folder / pod
        found = self._call("GET", self._path)
        container = found["spec"]["initContainers"][-1]
        (mount,) = container["volumeMounts"]
        volumes = {volume["name"]: volume for volume in found["spec"]["volumes"]}
        self._items = volumes[mount["name"]]["downwardAPI"]["items"]
        self._name = container["name"]
        self._folder.mkdir()
        self._project(found)
        self._report({"running": {}})
        # The kubelet would rewrite these in a command.
        assert not re.search(r"\$\$|\$\(\w+\)", " ".join(container["command"]))
        if deadline:
            container["command"][-1] = str(deadline)
        self.process = subprocess.Popen(
            [
                w.replace(mount["mountPath"], str(self._folder))
                for w in container["command"]
            ],
            stdout=subprocess.PIPE,
            text=True,
        )
        self._thread = threading.Thread(target=self._follow)
        self._thread.start()

    @property
    def waits(self):
        return self.process.poll() is None

    def wait(self, timeout=20):
        """Returns what it printed."""
        assert self.process.wait(timeout) == 0
        return self.process.stdout.read()

    def close(self):
        self.process.kill()
        self._thread.join()
        self.process.stdout.close()

    def _follow(self):
        while self.waits:
            self._project(found := self._call("GET", self._path))
            if "deletionTimestamp" in found["metadata"]:
                self.process.terminate()
            time.sleep(0.02)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        ending = {"exitCode": self.process.returncode, "finishedAt": now}
        self._report({"terminated": ending})

    def _project(self, pod):
        for item in self._items:
            path = item["fieldRef"]["fieldPath"]
            field, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
            (new := self._folder / "new").write_text(
                pod["metadata"][field].get(key, "")
            )
            new.replace(self._folder / item["path"])

    def _report(self, state):
        status = {"initContainerStatuses": [{"name": self._name, "state": state}]}
        self._call("PATCH", f"{self._path}/status", {"status": status})
