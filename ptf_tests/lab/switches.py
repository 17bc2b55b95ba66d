"""Starts a software target with a P4Runtime server. `ports` maps numbers to interfaces."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from laneway.lab.sandbox import free_tcp_port

ROOT = Path(__file__).resolve().parents[2]
START_TIMEOUT_S = 60


class Switch:
    def __init__(self, folder, ports, tls=None):
        """`tls` is the paths of an authority, a certificate and its key: clients need one too."""
        self.folder, self.ports, self.tls = folder, ports, tls
        self.tcp_port = free_tcp_port()
        self.address = f"127.0.0.1:{self.tcp_port}"
        self.processes = []
        folder.mkdir(exist_ok=True)

    def spawn(self, *command, **options):
        with (self.folder / "log").open("a") as log:
            options = {"stdout": log, "stderr": log, "cwd": ROOT} | options
            self.processes.append(subprocess.Popen(list(map(str, command)), **options))
        return self.processes[-1]

    def start(self):
        self.launch()
        deadline = time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline and all(p.poll() is None for p in self.processes):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.tcp_port)) == 0:
                    return self
            time.sleep(0.02)
        self.stop()
        raise RuntimeError(f"the switch did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self):
        while self.processes:
            with self.processes.pop() as process:
                process.send_signal(self.stop_signal)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Bmv2(Switch):
    stop_signal = 9

    def launch(self):
        command = ["simple_switch_grpc", "--no-p4"]
        command += [f"--interface={number}@{name}" for number, name in self.ports.items()]
        command += ["--", "--grpc-server-addr", self.address, "--priority-queues", 2]
        if self.tls:
            command += ["--grpc-server-ssl", "--grpc-server-with-client-auth"]
            for kind, path in zip(("cacert", "cert", "key"), self.tls, strict=True):
                command += [f"--grpc-server-{kind}", path]
        self.spawn(*command)


class OwnBuild(Switch):
    """A target that has only raw ports, which are numbered from 1 without gaps."""

    stop_signal = 15

    def launch(self):
        config = self.folder / "switch.toml"
        lines = [
            'run_dir = "run"',
            'state_dir = "run"',
            f"cores = [{max(os.sched_getaffinity(0))}]",
        ]
        lines += ["[[listener]]", f'address = "127.0.0.1:{free_tcp_port()}"']
        for number in range(1, len(self.ports) + 1):
            lines += [
                "[[port]]",
                f'name = "{number}"',
                f'device = "af_packet:{self.ports[number]}"',
            ]
        config.write_text("\n".join(lines))
        target = self.spawn(
            sys.executable, "-m", "laneway", "serve", config, stdout=subprocess.PIPE
        )
        target.stdout.readline()
        front = "-m", "ptf_tests.lab.front", self.folder / "run", self.address
        self.spawn(sys.executable, *front, *(self.tls or ()))


SWITCHES = {"dpdk": OwnBuild, "bmv2": Bmv2}
