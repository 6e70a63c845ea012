"""Turn a container's spec into a process of this machine, for the stand-in kubelet."""

import base64
import os
import re
import sys
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from tests.cluster.processes import free_ports

# Like the initializer's entry point, it logs an exception's text and never its class.
DOWNLOAD = """
import sys
from kserve_storage import Storage
from kserve_storage.logging import configure_logging, logger
configure_logging()
try:
    Storage.download_files(sys.argv[1:2], sys.argv[2:])
except Exception as error:
    known = isinstance(error, RuntimeError)
    lead = "Storage initialization failed" if known else "Unexpected error during storage initialization"
    logger.error("%s: %s", lead, error)
    sys.exit(1)
"""
ENTRYPOINTS = {
    "storage-initializer": [sys.executable, "-c", DOWNLOAD],
    "reconciler": ["reconciler"],
    "vllm": ["vllm", "serve"],
}
INHERITED = re.compile(r"OMP_NUM_THREADS|HF_HUB_.*|HF_ENDPOINT|SSL_CERT_.*|(REQUESTS|CURL)_CA_BUNDLE")


class WaitingError(Exception):
    """The container cannot start yet. Its arguments are the kubelet's reason and message."""


def entrypoint(image):
    """None for an image that no registry has."""
    return next((command for word, command in ENTRYPOINTS.items() if word in image), None)


class Launch:
    def __init__(self, cluster, pod, spec, folder):
        self._cluster, self._pod, self._spec, self._folder = cluster, pod, spec, folder
        self.termination_log = folder / f"{spec['name']}.termination"
        self._mounts = {spec["terminationMessagePath"]: self.termination_log}
        # A container may tell another of a path in that one's mounts, so a path means the same in the whole pod.
        for mount in (mount for each in (*pod["spec"]["containers"], spec) for mount in each.get("volumeMounts", [])):
            self._mounts[mount["mountPath"].rstrip("/")] = self._volume(mount["name"]) / mount.get("subPath", "")
        self._env = self._pod_env()
        self.ports = {}

    def command(self):
        words = [_expand(word, self._env) for word in self._spec.get("command", [])] or entrypoint(self._spec["image"])
        words = [*words, *(_expand(word, self._env) for word in self._spec.get("args", []))]
        if words[:2] == ["vllm", "serve"]:
            words[:2] = [sys.executable, "-m", "reconciler.engine"]
            if not any(word.partition("=")[0] == "--port" for word in words):
                words.append("--port=8000")
        return [self._paths(self._addresses(*pair)) for pair in zip(["", *words], words, strict=False)]

    def env(self):
        own = {name: self._paths(value) for name, value in self._env.items()}
        if not Path(own.get("HOME", "")).is_relative_to(self._folder):
            own["HOME"] = str(self._folder)
        machine = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
        machine |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "TMPDIR": str(self._folder),
            "HTTP_PROXY": self._cluster.proxy_url,
            "NO_PROXY": "127.0.0.1",
            # A pod that was given no endpoint must not reach AWS. The proxy refuses it.
            "AWS_ENDPOINT_URL": self._cluster.proxy_url,
        }
        return machine | own | {"AWS_EC2_METADATA_DISABLED": "true"}

    def _addresses(self, previous, word):
        word = re.sub(r"(^|=)0\.0\.0\.0(?=$|:\d)", r"\g<1>127.0.0.1", word)
        found = re.fullmatch(r"(.*127\.0\.0\.1:|--(?:[\w-]+-)?port=|)(\d+)", word)
        if found and (found[1] or re.fullmatch(r"--([\w-]+-)?port", previous)):
            declared = [port["containerPort"] for port in self._spec.get("ports", [])]
            if "127.0.0.1" not in found[1] or int(found[2]) in declared:
                return f"{found[1]}{self.ports.setdefault(int(found[2]), *free_ports(1))}"
        return word

    def _paths(self, text):
        def moved(found):
            # A mount at /tmp must not hide the folders that a test made there and named in its settings.
            if found[2].count("/") > 1 and Path(found[0]).exists():
                return found[0]
            return f"{self._mounts[found[1]]}{found[2]}"

        mounts = "|".join(map(re.escape, sorted(self._mounts, key=len, reverse=True)))
        return re.sub(rf"(?<![\w./-])({mounts})(?![\w.-])((?:/[\w.-]+)*)", moved, text)

    def _volume(self, name):
        folder = self._folder / "volumes" / name
        folder.mkdir(parents=True, exist_ok=True)
        volume = next(volume for volume in self._pod["spec"]["volumes"] if volume["name"] == name)
        for field, kind in (("secret", "Secret"), ("configMap", "ConfigMap")):
            if source := volume.get(field):
                try:
                    data = self._data(kind, {"name": source.get("secretName")} | source)
                except WaitingError:
                    raise WaitingError("ContainerCreating", "") from None
                for file, text in data.items():
                    (folder / file).write_text(text)
        return folder

    def _pod_env(self):
        env = {}
        for source in self._spec.get("envFrom", []):
            kind, field = ("Secret", "secretRef") if "secretRef" in source else ("ConfigMap", "configMapRef")
            env |= {source.get("prefix", "") + name: text for name, text in self._data(kind, source[field]).items()}
        for entry in self._spec.get("env", []):
            source = entry.get("valueFrom")
            value = self._referenced(source) if source else _expand(entry.get("value", ""), env)
            if value is not None:
                env[entry["name"]] = value
        return env

    def _referenced(self, source):
        if "fieldRef" in source:
            section, field = source["fieldRef"]["fieldPath"].split(".", 1)
            return self._pod[section].get(field, "")
        kind, field = ("Secret", "secretKeyRef") if "secretKeyRef" in source else ("ConfigMap", "configMapKeyRef")
        reference = source[field]
        value = self._data(kind, reference).get(reference["key"])
        if value is None and not reference.get("optional"):
            where = f"{kind} {self._pod['metadata']['namespace']}/{reference['name']}"
            raise WaitingError("CreateContainerConfigError", f"couldn't find key {reference['key']} in {where}")
        return value

    def _data(self, kind, reference):
        found = self._cluster.get(kind, self._pod["metadata"]["namespace"], reference["name"])
        if not found and not reference.get("optional"):
            raise WaitingError("CreateContainerConfigError", f'{kind.lower()} "{reference["name"]}" not found')
        data = (found or {}).get("data", {})
        return {name: base64.b64decode(text).decode() for name, text in data.items()} if kind == "Secret" else data


def _expand(text, env):
    """Kubernetes replaces $(NAME), and turns $$ into $."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[0] == "$$" else env.get(found[1], found[0]), text)
