"""Runs the target and its agent as child processes."""

import fcntl
import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from laneway import agent, broker, device_state, hugepages, identity, offloads, paths, pci
from laneway.config import ConfigError
from laneway.config_checks import key_of
from laneway.errors import LanewayError, printable
from laneway.rpc import NoTargetError, Rpc
from laneway.schema import ANYONE, Address, Config

START_TIMEOUT_S = 30
AGENT_RESTART_DELAY_S = 0.5
AGENT_STOP_TIMEOUT_S = 3


@contextmanager
def claim_run_dir(path: Path, run_dir: Path) -> Iterator[int]:
    """Yields the locked folder's descriptor."""
    try:
        run_dir.mkdir(mode=0o755, parents=True, exist_ok=True)
        folder = os.open(run_dir, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        problem = f"cannot use {run_dir}: {error.strerror}; choose a folder that you can write"
        raise ConfigError(path, [("run_dir", problem)]) from error
    try:
        if os.geteuid() not in (0, os.fstat(folder).st_uid):
            raise ConfigError(path, [("run_dir", f"{run_dir} is another user's; choose your own")])
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            problem = f"another target is using {run_dir}; stop it, or choose another folder"
            raise ConfigError(path, [("run_dir", problem)]) from error
        yield folder
    finally:
        os.close(folder)


@contextmanager
def claim_identifiers(path: Path, config: Config) -> Iterator[None]:
    """Two targets with one identity and one volume name would look like two paths to one disk."""
    with (config.state_dir / "volumes.lock").open("ab") as locks:
        for volume in config.volume:
            place = int.from_bytes(hashlib.sha256(volume.name.encode()).digest()[:7])
            try:
                if not (volume.nqn and volume.uuid):
                    fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            except (BlockingIOError, PermissionError) as error:
                problem = (
                    f"is in use by another target with the same state_dir, {config.state_dir}, "
                    f"so hosts would take {volume.path or 'this'} for that target's volume; "
                    "stop it, rename the volume, or set another state_dir"
                )
                raise ConfigError(path, [(key_of(volume, "name"), problem)]) from error
        yield


class Server:
    """A context in which the target serves `config`."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.config = config
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if problems := [*offloads.check(self.config), *pci.check(self.config)]:
            raise ConfigError(self.path, problems)
        with ExitStack() as cleanup:
            lock = cleanup.enter_context(claim_run_dir(self.path, self.config.run_dir))
            device_state.remove(self.config.run_dir)
            try:
                self.identity = identity.load_identity(self.config.state_dir)
            except LanewayError as error:
                raise ConfigError(self.path, [("state_dir", str(error))]) from error
            cleanup.enter_context(claim_identifiers(self.path, self.config))
            self.public_socket = cleanup.enter_context(broker.listen(self.config.run_dir))
            public = self.config.run_dir / paths.PUBLIC_FOLDER_NAME
            cleanup.callback((public / paths.AGENT_SOCKET_NAME).unlink, missing_ok=True)
            self.target = self._spawn_target(lock)
            cleanup.callback(self._stop_target)
            self.agent = self._spawn_agent()  # now, so that the two start up side by side
            cleanup.callback(self._stop_agent)
            self._await_target()
            self._instruct_agent()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _spawn_target(self, run_dir_lock: int) -> subprocess.Popen[bytes]:
        command = [str(paths.program("laneway-target")), "--exit-with-parent"]
        command += ["--rpc-socket", str(self.config.run_dir / paths.RPC_SOCKET_NAME)]
        for cpu in self.config.cores or [min(os.sched_getaffinity(0))]:
            command += ["--core", str(cpu)]
        command += ["--hugepages"] * hugepages.suffice(self.config.port, command.count("--core"))
        command += [f"--pci={port.device}" for port in self.config.port if port.driver == "pci"]
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=[run_dir_lock],
        )

    def _await_target(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.target.poll() is None and time.monotonic() < deadline:
            try:
                with Rpc(self.config.run_dir):
                    return
            except NoTargetError:
                time.sleep(0.01)
        raise LanewayError("the target did not start")

    def _stop_target(self) -> None:
        self.target.terminate()
        self.target.wait()

    def _spawn_agent(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", agent.__name__, str(self.public_socket.fileno())],
            # Ours, so that a client waits out a change of agents instead of being refused.
            pass_fds=[self.public_socket.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,  # Ctrl-C is ours to act on
        )

    def _instruct_agent(self) -> None:
        assert self.agent.stdin
        assert self.agent.stdout
        try:
            orders = agent.orders(self.path, self.config, self.identity)
            print(orders, file=self.agent.stdin, flush=True)
            answer = self.agent.stdout.readline()
        except BrokenPipeError:
            answer = ""
        if (outcome := json.loads(answer) if answer else "the agent died") != agent.READY:
            raise LanewayError(outcome)

    def _stop_agent(self) -> None:
        # When its input ends, it takes its connections' entries off a device.
        if self.config.p4.address:
            with suppress(subprocess.TimeoutExpired):
                self.agent.communicate(timeout=AGENT_STOP_TIMEOUT_S)
                return
        self.agent.kill()
        self.agent.communicate()

    def restart_agent(self) -> None:
        self._stop_agent()
        self.agent = self._spawn_agent()
        self._instruct_agent()


def reachable_host(address: Address) -> str:
    """A wildcard listener is shown by its loopback address, which works as it stands."""
    loopback = "127.0.0.1" if address.host.version == 4 else "::1"
    return loopback if address.host.is_unspecified else str(address.host)


def connect_lines(server: Server) -> Iterator[str]:
    address = server.config.listener[0].address
    tenants = {tenant.name: tenant for tenant in server.config.tenant}
    for subsystem in identity.subsystems(server.config, server.identity):
        command = ["nvme", "connect", "-t", "tcp", "-a", reachable_host(address)]
        command += ["-s", str(address.port), "-n", subsystem.nqn]
        hosts = [
            host.nqn for name in subsystem.tenants if name != ANYONE for host in tenants[name].hosts
        ]
        note = ""
        if ANYONE not in subsystem.tenants:
            command += ["-q", hosts[0]] if hosts else []
            note = "" if hosts else ", which admits no host until its tenants list one"
        for namespace in subsystem.namespaces:
            yield f"{shlex.join(command)}  # volume {namespace.volume.name}{note}"


class StopRequested(BaseException):
    pass


def request_stop(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    raise StopRequested


def supervise(server: Server) -> None:
    """Returns when the target has ended."""
    while True:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        time.sleep(AGENT_RESTART_DELAY_S if server.target.poll() is None else 0)
        if server.target.poll() is not None:
            return
        print("laneway: the agent ended; starting another", file=sys.stderr, flush=True)
        try:
            server.restart_agent()
        except LanewayError as error:
            print(f"laneway: {error}", file=sys.stderr, flush=True)


def serve(path: Path, config: Config) -> None:
    server = Server(path, config)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    try:
        with server:
            listeners = ", ".join(str(listener.address) for listener in config.listener)
            print(f"ready: listening on {listeners}")
            print(
                "".join(f"{printable(line)}\n" for line in connect_lines(server)),
                end="",
                flush=True,
            )
            supervise(server)
    except StopRequested:
        if not hasattr(server, "agent") or server.target.returncode in (
            -signal.SIGTERM,
            -signal.SIGINT,
        ):
            return  # it had not started
    if server.target.returncode:
        raise LanewayError(f"the target ended with status {server.target.returncode}")
