"""containerd and a kubelet, with an image made from busybox so that no registry is needed."""

import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

from rigs.kubernetes.control_plane import HOST
from tallyard.kafka.local_broker import free_port

PROGRAMS = ("kubelet", "containerd", "ctr", "runc", "busybox", "unshare", "ip")
IMAGE = "localhost/busybox:local"
NODE = "real"


def _tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def _image():
    """In the form of `docker save`. Its own command serves as the sandbox's."""
    layer = _tar({"busybox": Path(shutil.which("busybox")).read_bytes()})
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Entrypoint": ["/busybox", "sleep", "3600"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    listed = {"config.json": config, "manifest.json": manifest}
    return _tar({"layer.tar": layer} | {n: json.dumps(each).encode() for n, each in listed.items()})


def start_node(plane, stack):
    """Both programs stop when `stack` closes."""
    folder = plane.directory
    socket = "/run/containerd/containerd.sock"

    def spawn(*command):
        with open(folder / f"{command[0]}.log", "wb") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.terminate)

    (folder / "containerd.toml").write_text(
        f"""version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        containerd.snapshotter = "native"
        [plugins."io.containerd.internal.v1.opt"]
        path = "/run/opt"
        """
    )
    spawn("containerd", f"--config={folder / 'containerd.toml'}")
    plane.wait_until(Path(socket).exists, "containerd")
    load = ["ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", "-"]
    subprocess.run(load, input=_image(), check=True, stdout=subprocess.DEVNULL)
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{socket}",
        "address": HOST,
        "port": free_port(),
        "healthzPort": 0,
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
        "evictionHard": {"memory.available": "1Mi"},
        "volumePluginDir": "/run/flex",
    }
    (folder / "kubelet.json").write_text(json.dumps(config))
    spawn(
        "kubelet", f"--config={folder / 'kubelet.json'}", f"--kubeconfig={plane.kubeconfig}",
        f"--hostname-override={NODE}",
    )  # fmt: skip
