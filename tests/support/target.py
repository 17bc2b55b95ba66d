"""Runs `laneway` as a user would."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from laneway.lab.sandbox import free_tcp_port
from laneway.rpc import Rpc

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LANEWAY_BUILD_DIR", ROOT / "build"))
LANEWAY = Path(sys.prefix, "bin", "laneway")
CPUS = sorted(os.sched_getaffinity(0))[:2]

DB = "nqn.2026-12.com.example:db"
ETL = "nqn.2026-12.com.example:etl"
UNLISTED = "nqn.2026-12.com.example:unlisted"
LOOPBACKS = "127.0.0.1", "[::1]"
TRUST = "trust_host_names = true\n"
TENANTS = f"""
[[tenant]]
name = "db"
hosts = ["{DB}"]
lane = "latency"

[[tenant]]
name = "etl"
hosts = ["{ETL}"]
"""


def volume(name="scratch", backend="ram", **keys):
    """A [[volume]] table. A key that is None is left out."""
    defaults = {"size": "64MiB", "tenants": ["db", "etl"]}
    if backend == "file":
        defaults["path"] = f"{name}.img"
    keys = {"name": name, "backend": backend} | defaults | keys
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
    return "\n[[volume]]\n" + "".join(lines)


def laneway(*arguments, check=True, env=None, timeout_s=120, **options):
    result = subprocess.run(
        [LANEWAY, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"LANEWAY_HOSTNQN": ETL} | (env or {}),
        timeout=timeout_s,
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def perf(url, *arguments, runtime=0.3, **options):
    return json.loads(
        laneway("perf", url, "--json", "--runtime", runtime, *arguments, **options).stdout
    )


def wait_until(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def freeze(process):
    """SIGSTOP reaches one thread, and the others go on serving until that one has run."""
    process.suspend()

    def states():
        tasks = Path(f"/proc/{process.pid}/task").iterdir()
        with suppress(psutil.NoSuchProcess):  # a thread that was ending
            return {psutil.Process(int(task.name)).status() for task in tasks}

    wait_until(lambda: states() == {psutil.STATUS_STOPPED})


@contextmanager
def frozen(process):
    freeze(process)
    try:
        yield
    finally:
        process.resume()


class Target:
    def __init__(self, folder, tables, cores=None, hosts=("127.0.0.1",), settings=""):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.host, self.port = hosts[0] if hosts else None, free_tcp_port()
        self.config = folder / "laneway.toml"
        self.run_dir = folder / "run"
        self.process = None
        self.preamble = f'run_dir = "run"\nstate_dir = "state"\ncores = {cores or CPUS[:1]}\n'
        self.preamble += settings + "".join(
            f'[[listener]]\naddress = "{host}:{self.port}"\n' + TRUST * (host not in LOOPBACKS)
            for host in hosts
        )
        self.configure(tables)

    def configure(self, tables):
        self.config.write_text(self.preamble + tables)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [LANEWAY, "serve", self.config], stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert self.process.stdout.readline().startswith("ready"), self.log()
        return self

    def reload(self, tables, *options, check=True):
        self.configure(tables)
        return laneway("reload", self.config, *options, check=check)

    def stop(self):
        """Returns the exit status."""
        process, self.process = self.process, None
        process.terminate()
        process.stdout.close()
        return process.wait(60)

    def kill(self):
        self.child("laneway-target").kill()
        self.process.wait(60)
        self.stop()

    def log(self):
        return (self.folder / "log").read_text()

    def child(self, name):
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if name in " ".join(child.cmdline()) and child.status() != psutil.STATUS_ZOMBIE:
                    return child
        return None

    def url(self, name="scratch", query=""):
        return f"nvme+tcp://{self.host}:{self.port}/{name}{query}"

    def call(self, method, /, *descriptors, **params):
        with Rpc(self.run_dir) as rpc:
            return rpc.call(method, *descriptors, **params)

    def status(self):
        return json.loads(
            laneway("status", "--json", env={"LANEWAY_RUN_DIR": str(self.run_dir)}).stdout
        )

    def tenant(self, name):
        return next(t for t in self.call("laneway_get_status")["tenants"] if t["name"] == name)

    def volume(self, name="scratch"):
        return self.call("laneway_get_state")["volumes"][name]

    def await_condition(self, condition, name="scratch"):
        wait_until(lambda: self.volume(name)["condition"] == condition)

    def shown(self):
        """What `laneway status` prints."""
        return laneway(
            "status", env={"LANEWAY_RUN_DIR": str(self.run_dir), "COLUMNS": "250"}
        ).stdout

    def restart(self):
        assert self.stop() == 0
        return self.start()

    def nqn(self, name="scratch"):
        for subsystem in self.call("nvmf_get_subsystems"):
            if any(space["name"] == name for space in subsystem.get("namespaces", [])):
                return subsystem["nqn"]
        raise KeyError(name)
