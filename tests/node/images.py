"""Builds the images from our Dockerfile with buildah. No registry is used: a debootstrap stands in for the base."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.tools import FOLDER

ROOT = Path(__file__).parents[2]
CACHE = FOLDER / "node"
REGISTRY = "registry.test"
BASE = f"{REGISTRY}/base:1"
# By program, the Debian package that has it.
PROGRAMS = {
    "debootstrap": "debootstrap",
    "buildah": "buildah",
    "qemu-system-x86_64": "qemu-system-x86",
    "mkfs.ext4": "e2fsprogs",
    "ip": "iproute2",
    "unshare": "util-linux",
}
_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")


def missing_tools():
    """What to do before the node can be built, or None."""
    if os.uname()[::4] != ("Linux", "x86_64") or os.geteuid():
        return "This needs root on x86-64 Linux, for debootstrap and chroot. Use a disposable machine."
    packages = sorted(package for program, package in PROGRAMS.items() if not shutil.which(program))
    return f"Install what is missing: apt-get install {' '.join(packages)}" if packages else None


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not done.returncode, f"{' '.join(map(str, command))}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def buildah(*arguments):
    storage = ("--root", CACHE / "buildah", "--runroot", CACHE / "buildah-run", "--storage-driver", "vfs")
    return run("buildah", *storage, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"})


def once(name, make):
    """The path `name` in the cache, which `make(path)` fills unless an earlier run has."""
    path, done = CACHE / name, CACHE / f"{name}.done"
    if not done.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        make(path)
        done.touch()
    return path


def chroot(root, script):
    env = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
    return run("chroot", root, "sh", "-ec", script, env=env)


def debian():
    """A minimal Debian that trusts this machine's certificate authorities."""

    def make(root):
        run("debootstrap", "--variant=minbase", "--include=ca-certificates", "bookworm", root)
        shutil.copyfile(_BUNDLE, root / "etc/ssl/machine.pem")
        chroot(root, "apt-get clean; rm -rf /var/lib/apt/lists/* /usr/share/doc /usr/share/man /usr/share/locale")

    return once("debian", make)


def base():
    def make(root):
        run("cp", "--archive", debian(), root)
        chroot(root, "apt-get update; apt-get install --yes --no-install-recommends python3-venv libpython3-dev")
        chroot(root, "python3 -m venv /usr/local; apt-get clean; rm -rf /var/lib/apt/lists/*")
        container = buildah("from", "scratch")
        buildah("add", container, root, "/")
        path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        buildah("config", "--env", path, "--env", "PIP_CERT=/etc/ssl/machine.pem", container)
        buildah("commit", "--rm", container, BASE)

    once("base", make)
    return BASE


def build(target, *options):
    """Builds a target of the Dockerfile, unless its sources are as they were, and returns the image's name."""
    listed = ("Dockerfile", "constraints.txt", "manifests", "pyproject.toml", "reconciler", "schemas", "scripts")
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", *listed, cwd=ROOT).splitlines()
    files = (ROOT / name for name in sorted(names) if (ROOT / name).is_file())
    image = f"{REGISTRY}/{target}:{hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:12]}"
    if image not in buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
        flags = ("--pull-never", "--build-arg", f"BASE={base()}", "--target", target, "--tag", image)
        buildah("build", *flags, *options, ROOT)
    return image


def with_program(name, program):
    """The base with one Python program as its entry point."""
    container, image = buildah("from", "--pull-never", base()), f"{REGISTRY}/{name}:1"
    for file in program:
        buildah("copy", container, ROOT / file, f"/stand-in/{file}")
    entrypoint = f'["python", "-u", "-m", "{program[0].removesuffix(".py").replace("/", ".")}"]'
    buildah("config", "--entrypoint", entrypoint, "--workingdir", "/stand-in", container)
    buildah("commit", "--rm", container, image)
    return image


def megabytes(image):
    """The size of its layers, uncompressed."""
    manifest = json.loads(json.loads(buildah("inspect", "--type", "image", image))["Manifest"])
    return round(sum(layer["size"] for layer in manifest["layers"]) / 1e6)
