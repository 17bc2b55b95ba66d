"""Follows a page of the manual, block by block, on a target's machine and a host.

The machine is a shell with its own mounts and processes. The host is a Linux guest.
"""

import base64
import re
import subprocess
import threading
from pathlib import Path

from markdown_it import MarkdownIt

from support.guest import HOST_LOOPBACK
from support.target import LANEWAY, ROOT

ADDRESS = "192.0.2.1"
PATIENCE_S = 120
# What a test cannot run for real. tests/project/test_packages.py runs the unit under systemd.
STAND_INS = """
systemctl() {
    if [[ $1 == stop || $1 == restart ]]; then
        kill $service
        while kill -0 $service 2>/dev/null; do sleep 0.1; done
    fi
    if [[ $1 != stop ]]; then
        : >$HOME/ready
        laneway serve /etc/laneway/laneway.toml >$HOME/ready 2>>$HOME/journal &
        service=$!
        disown $service
        until grep -q ^ready $HOME/ready; do
            kill -0 $service || { cat $HOME/journal; return 1; }
            sleep 0.1
        done
    fi
}
scp() { cp "$1" $HOME/outbox; }
apt() { :; }
nvmetcli() { if [[ $1 == save ]]; then cp $HOME/saved-by-nvmetcli "$2"; fi; }
"""


class Machine:
    def __init__(self, home, address=ADDRESS, places=None, cwd=None):
        for name in "etc", "outbox", "laneway", "srv":
            (home / name).mkdir(parents=True)
        (home / "etc/laneway.toml").write_text((ROOT / "packaging/debian/laneway.toml").read_text())
        self.home, self.cwd = home, cwd or home
        self.places = {
            "/etc/laneway": f"{home}/etc",
            "/var/lib/laneway": f"{home}/laneway",
            "/run/laneway": f"{home}/run",
            "/srv": f"{home}/srv",
            "100GiB": "256MiB",
            f"{ADDRESS}:4420": f"{address}:4420",
        } | (places or {})
        command = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "bash"]
        self.shell = subprocess.Popen(
            command,
            cwd=self.cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        # Its copies of other tests' mounts would keep their loop devices busy.
        self.run(
            "findmnt -rno TARGET | grep ^/var/tmp/laneway- | xargs -r umount -lq || :\n"
            f"export HOME={home} XDG_STATE_HOME={home} LANEWAY_RUN_DIR={home}/run COLUMNS=200\n"
            f"PATH={LANEWAY.parent}:$PATH; set -m{STAND_INS}"
        )

    def localized(self, text):
        return re.sub("|".join(map(re.escape, self.places)), lambda m: self.places[m[0]], text)

    def run(self, script):
        """Every command must succeed, but for those whose failure the script itself looks at."""
        (self.home / "script").write_text(self.localized(script))
        self.shell.stdin.write(
            "failed=0; trap 'failed=1; echo FAILED: $BASH_COMMAND' ERR; "
            f"source {self.home}/script </dev/null; trap - ERR; printf '\\nstatus %d\\n' $failed\n"
        )
        self.shell.stdin.flush()
        lines = []
        (watchdog := threading.Timer(PATIENCE_S, self.shell.kill)).start()
        while not re.fullmatch(r"status \d\n|", line := self.shell.stdout.readline()):
            lines.append(line)
        watchdog.cancel()
        assert line == "status 0\n", script + "\n" + "".join(lines)
        return "".join(lines)

    def close(self):
        self.shell.kill()
        self.shell.communicate()


class Reader:
    """`hooks` run before the block that has their text, for what a page says in words."""

    def __init__(self, machines, host=None):
        self.machines, self.host, self.vm = machines, host, None
        self.connect_lines, self.output = [], ""
        if host:
            host.run(f"ip route replace default via {HOST_LOOPBACK}")

    def on_target(self, script, machines=None):
        for machine in machines or self.machines[:1]:
            self.output = machine.run(script)
            printed = re.findall(r"(?m)^ +(nvme connect .*)$", self.output)
            self.connect_lines = printed or self.connect_lines
            for path in (machine.home / "outbox").iterdir():
                self.host.run(
                    f"echo {base64.b64encode(path.read_bytes()).decode()} | base64 -d >{path.name}"
                )
                path.unlink()
        return self.output

    def on_host(self, script, guest=None):
        guest = guest or self.host
        for line in filter(None, (each.partition("#")[0].strip() for each in script.splitlines())):
            if line == "nvme connect ...":
                guest.run("; ".join(self.connect_lines))
                guest.wait_until("[ -b /dev/nvme0n1 ]")
            else:
                # The guest has its modules loaded, and none on file.
                self.output = guest.run(
                    line.replace("modprobe nvme-tcp", "ls /sys/module/nvme_tcp")
                )
        return self.output

    def save(self, text):
        name = text.splitlines()[0].removeprefix("# ")
        for machine in self.machines:
            (machine.cwd / Path(machine.localized(name))).write_text(machine.localized(text))

    def follow(self, page, hooks=None, section=""):
        """Returns all that the commands printed."""
        hooks, printed = dict(hooks or {}), []
        text = (ROOT / page).read_text()
        text = re.search(rf"(?s)## {section}\n.*?(?=\n## |$)", text)[0] if section else text
        for block in (token for token in MarkdownIt().parse(text) if token.type == "fence"):
            for key in [key for key in hooks if key in block.content]:
                hooks.pop(key)(block.content)
            if block.info == "toml":
                self.save(block.content)
            elif block.info != "sh":
                continue
            elif block.content.startswith("# On the host"):
                printed.append(self.on_host(block.content))
            elif block.content.startswith("# In the VM"):
                printed.append(self.on_host(block.content, self.vm))
            else:
                everywhere = block.content.startswith("# On each target")
                printed.append(self.on_target(block.content, everywhere and self.machines))
        assert printed
        assert not hooks
        return "\n".join(printed)
