"""One POSIX shell in a scratch folder, into which a reader pastes the manual's commands."""

import re
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from reconciler.cli.demo.story import scratch_env
from tests.cli.user import until

INSTALL = re.compile(r"(?m)^.*\bpip install .*$")
GATEWAY = "127.0.0.1:8000"


class Terminal:
    """Runs steps as they are written, but for the line that installs and the gateway's port."""

    def __init__(self, scratch):
        self.scratch, self.port = scratch, _free_port()
        (scratch / "gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.org\n")
        (scratch / "work").mkdir()
        env = scratch_env(scratch / "state") | {"GIT_CONFIG_GLOBAL": str(scratch / "gitconfig")}
        del env["RECONCILER_STATE_DIR"]
        self.shell = subprocess.Popen(
            ["sh", "-eu"], cwd=scratch / "work", env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def follow(self, steps):
        """Stops at a command that fails. Output that differs from the page is reported at the end."""
        differences = []
        for step in steps:
            status, printed = self.paste(step)
            print(f"--- {step.place}\n{step.commands}\n{printed}")
            assert status == step.status, f"{step.place} ended with {status}:\n{printed}"
            differences += [f"{step.place} did not print: {line}" for line in step.missing_from(printed)]
            if re.search(r"(?m)^reconciler gateway ", step.commands):
                until(self._gateway_listens)
        assert not differences, "\n".join(differences)

    def paste(self, step):
        """The status and the output. A command that fails unexpectedly ends the shell, as `-e` does."""
        assert self.shell.poll() is None, "an earlier step failed, and the fleet is not as this page expects"
        script, output = self.scratch / "step.sh", self.scratch / "step.out"
        activate = f". {shlex.quote(str(Path(sys.executable).with_name('activate')))}"
        script.write_text(INSTALL.sub(lambda _: activate, step.commands).replace(GATEWAY, f"127.0.0.1:{self.port}"))
        run = f". {shlex.quote(str(script))} < /dev/null > {shlex.quote(str(output))} 2>&1"
        print(f"set {'+e' if step.status else '-e'}; {run}; echo $?", file=self.shell.stdin, flush=True)
        status = self.shell.stdout.readline()
        return int(status) if status else self.shell.wait(), output.read_text()

    def processes(self):
        """Whatever the steps started that still runs."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("XDG_STATE_HOME") == str(self.scratch / "state")
            and process.pid != self.shell.pid
        ]

    def close(self):
        self.shell.kill()
        self.shell.communicate()
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(left, timeout=1)

    def _gateway_listens(self):
        """Only once a child of this shell holds the port is anything sent to it."""
        children = psutil.Process(self.shell.pid).children()
        assert any(child.status() != psutil.STATUS_ZOMBIE for child in children), "the gateway did not start"
        sockets = (each for child in children for each in child.net_connections())
        return any(each.status == psutil.CONN_LISTEN and each.laddr.port == self.port for each in sockets)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
