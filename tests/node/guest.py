"""A real node in QEMU: containerd, the kubelet, kube-proxy and CoreDNS, under a control plane on loopback.

QEMU's user network shows this machine's loopback to the guest as 10.0.2.2. All of it runs in a network namespace of
the test's own, which has no way out.
"""

import json
import shutil

import yaml

from tests.cluster.control_plane import GPU_KIND, NODE, ControlPlane
from tests.cluster.processes import until
from tests.node import images
from tests.node.images import chroot, once, run
from tests.tools import node_tool

HOST, GUEST = "10.0.2.2", "10.0.2.15"
GATEWAY_PORT = 30080
PAUSE = f"{images.REGISTRY}/pause:1"
PODS = "10.88.0.0/16"
PACKAGES = "linux-image-cloud-amd64 containerd runc containernetworking-plugins iptables kmod iproute2 busybox-static"
INIT = f"""#!/bin/sh
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
mount -o remount,rw /
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm && mount -t devpts none /dev/pts && mount -t tmpfs none /dev/shm
mount --make-rshared /
modprobe -a virtio_net overlay br_netfilter nf_conntrack veth
hostname {NODE}
ip link set lo up && ip link set eth0 up && ip address add {GUEST}/24 dev eth0 && ip route add default via {HOST}
echo 1 > /proc/sys/net/ipv4/ip_forward
containerd --log-level warn &
coredns -conf /etc/node/Corefile &
kube-proxy --kubeconfig=/etc/node/kubeconfig --cluster-cidr={PODS} --conntrack-max-per-core=0 &
until test -S /run/containerd/containerd.sock; do sleep 1; done
kubelet --kubeconfig=/etc/node/kubeconfig --config=/etc/node/kubelet.yaml --node-ip={GUEST} \\
  --node-labels=nvidia.com/gpu.product={GPU_KIND}
"""
CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
cni.bin_dir = "/usr/lib/cni"
"""
CNI = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {"type": "bridge", "isDefaultGateway": True, "ipMasq": True, "hairpinMode": True}
        | {"ipam": {"type": "host-local", "subnet": PODS}}
    ],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [GUEST],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "runtimeRequestTimeout": "10m",
    "volumeStatsAggPeriod": "10s",
    "imageGCHighThresholdPercent": 100,
}
COREFILE = ".:53 {\n  kubernetes cluster.local {\n    kubeconfig /etc/node/kubeconfig test\n  }\n  cache 5\n}\n"


def node_files(names):
    """The node's root, with the images `names` already in containerd. Importing them in the guest takes too long."""

    def make(root):
        run("cp", "--archive", images.debian(), root)
        chroot(root, f"apt-get update; apt-get install --yes --no-install-recommends {PACKAGES}; apt-get clean")
        for name in ("kubelet", "kube-proxy", "coredns"):
            shutil.copy(node_tool(name), root / "usr/local/bin")

    root = once("root", make)
    container = images.buildah("from", "scratch")
    images.buildah("copy", container, root / "bin/busybox", "/busybox")
    images.buildah("config", "--entrypoint", '["/busybox", "sleep", "99999999"]', container)
    images.buildah("commit", "--rm", container, PAUSE)

    shutil.rmtree(root / "var/lib/containerd", ignore_errors=True)
    (root / "etc/containerd/config.toml").write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
    script = "mount -t proc none /proc; containerd > /tmp/containerd.log 2>&1 &\n"
    script += "until ctr version > /dev/null 2>&1; do sleep 0.2; done\n"
    for number, name in enumerate((PAUSE, *names)):
        images.buildah("push", "--disable-compression", name, f"docker-archive:{root}/tmp/{number}.tar:{name}")
        script += f"ctr --namespace k8s.io images import /tmp/{number}.tar\n"
    try:
        # In namespaces of its own, so that containerd and its mounts end with the script.
        run("unshare", "--mount", "--pid", "--fork", "--net", "chroot", root, "sh", "-ec", f"{script}kill $!; wait")
    finally:
        for archive in root.glob("tmp/*.tar"):
            archive.unlink()
    return root


class NodeCluster(ControlPlane):
    """It has no KServe. The node's GPUs exist only as a count in its status."""

    advertised = HOST

    def __init__(self, folder, root):
        super().__init__(folder)
        self._root = root

    def _crds(self):
        return []

    def _add_node(self):
        root, config = self._root, yaml.safe_load(self.kubeconfig.read_text())
        server = self.url.replace("127.0.0.1", HOST)
        config["clusters"][0]["cluster"] = {"server": server, "certificate-authority": "/etc/node/ca.crt"}
        files = {
            "node-init": INIT,
            "etc/hosts": f"127.0.0.1 localhost\n{GUEST} {NODE}\n",
            "etc/resolv.conf": "",
            "etc/machine-id": f"{'1' * 32}\n",
            "etc/containerd/config.toml": CONTAINERD,
            "etc/cni/net.d/pods.conflist": json.dumps(CNI),
            "etc/node/ca.crt": self.certificate.read_text(),
            "etc/node/kubeconfig": yaml.safe_dump(config),
            "etc/node/kubelet.yaml": yaml.safe_dump(KUBELET),
            "etc/node/Corefile": COREFILE,
        }
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        (root / "node-init").chmod(0o755)
        run("mkfs.ext4", "-q", "-d", root, self.folder / "disk", "64G")

        # So that the API server reaches the kubelet at the address that it reports. QEMU shows a connection to the
        # guest as coming from this machine only if it comes from 127.0.0.1.
        run("ip", "route", "replace", "local", f"{GUEST}/32", "dev", "lo", "src", "127.0.0.1")
        forwarded = f"hostfwd=tcp:{GUEST}:10250-:10250,hostfwd=tcp:127.0.0.1:{GATEWAY_PORT}-:{GATEWAY_PORT}"
        qemu = self.processes.start(
            [
                *("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", "8G"),
                *("-nographic", "-no-reboot", "-device", "virtio-rng-pci"),
                *("-kernel", next(root.glob("boot/vmlinuz-*")), "-initrd", next(root.glob("boot/initrd.img-*"))),
                *("-append", "root=/dev/vda rw init=/node-init console=ttyS0 quiet mitigations=off net.ifnames=0"),
                *("-drive", f"file={self.folder / 'disk'},format=raw,if=virtio,cache=unsafe"),
                *("-nic", f"user,model=virtio-net-pci,ipv6=off,{forwarded}"),
            ],
            self.folder / "node.log",
        )

        def is_ready():
            assert qemu.poll() is None, (self.folder / "node.log").read_text()[-3000:]
            conditions = (self.get("Node", None, NODE) or {}).get("status", {}).get("conditions", ())
            return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

        until(is_ready, f"the node, whose console is in {self.folder}", 600)
        self.patch("Node", None, NODE, {"spec": {"taints": None}})
        self.patch("Node", None, NODE, {"status": {"capacity": {"nvidia.com/gpu": "8"}}}, status=True)
