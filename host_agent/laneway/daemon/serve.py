"""Runs the target and its agent as child processes."""

import fcntl
import hashlib
import json
import os
import resource
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from laneway import agent, paths
from laneway.config.checks import key_of
from laneway.config.loading import ConfigError, load, spdk_calls
from laneway.config.plugin_backends import check_hugepages, target_options
from laneway.config.schema import ANYONE, Address, Config, Volume
from laneway.daemon import broker, layout, orders, reload, steps, systemd
from laneway.daemon.difference import RESTART, Difference
from laneway.daemon.planner import Planner
from laneway.daemon.steps import Step
from laneway.errors import LanewayError, printable
from laneway.machine import hugepages, offloads, pci
from laneway.rpc import NoTargetError, Rpc
from laneway.state import identity, notes

START_TIMEOUT_S = 30
AGENT_RESTART_DELAY_S = 0.5
AGENT_STOP_TIMEOUT_S = 3
TARGET_EXIT_UNFLUSHED = 3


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


class IdentifierClaims:
    """Two targets with one identity and one volume name would look like two paths to one disk."""

    def __init__(self, path: Path, state_dir: Path) -> None:
        self.path, self.state_dir = path, state_dir
        self.locks = (state_dir / "volumes.lock").open("ab")
        self.places: set[int] = set()

    def close(self) -> None:
        self.locks.close()

    def hold_only(self, volumes: list[Volume]) -> None:
        wanted = {
            int.from_bytes(hashlib.sha256(volume.name.encode()).digest()[:7]): volume
            for volume in volumes
            if not (volume.nqn and volume.uuid)
        }
        for place, volume in wanted.items():
            try:
                fcntl.lockf(self.locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            except (BlockingIOError, PermissionError) as error:
                problem = (
                    f"is in use by another target with the same state_dir, {self.state_dir}, "
                    f"so hosts would take {volume.path or 'this'} for that target's volume; "
                    "stop it, rename the volume, or set another state_dir"
                )
                raise ConfigError(self.path, [(key_of(volume, "name"), problem)]) from error
            self.places.add(place)
        for place in self.places - wanted.keys():
            fcntl.lockf(self.locks, fcntl.LOCK_UN, 1, place)
        self.places = set(wanted)


class Server:
    """A context in which the target serves `config`."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.config = config
        self.spdk_calls = spdk_calls(config)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        checks = offloads.check, pci.check, check_hugepages
        if problems := [problem for check in checks for problem in check(self.config)]:
            raise ConfigError(self.path, problems)
        with ExitStack() as cleanup:
            lock = cleanup.enter_context(claim_run_dir(self.path, self.config.run_dir))
            notes.remove(self.config.run_dir)
            try:
                self.identity = identity.load_identity(self.config.state_dir)
            except LanewayError as error:
                raise ConfigError(self.path, [("state_dir", str(error))]) from error
            self.claims = IdentifierClaims(self.path, self.config.state_dir)
            cleanup.callback(self.claims.close)
            self.claims.hold_only(self.config.volume)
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
        command += target_options(self.config)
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
            print(
                orders.write(self.path, self.config, self.identity),
                file=self.agent.stdin,
                flush=True,
            )
            answer = self.agent.stdout.readline()
        except BrokenPipeError:
            answer = ""
        if (outcome := json.loads(answer) if answer else "the agent died") != orders.READY:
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

    def reload(self, request: reload.Request) -> list[str]:
        """Says what changes."""
        if request.path and not request.path.samefile(self.path):
            raise LanewayError(f"the target in {self.config.run_dir} serves {self.path.absolute()}")
        new = load(self.path)
        with Rpc(self.config.run_dir) as rpc:
            difference = Difference(self.config, new, self.identity, rpc)
            problems = difference.problems(request.force)
            if new.spdk_config == self.config.spdk_config and spdk_calls(new) != self.spdk_calls:
                problems.append(("spdk_config", RESTART))
            if problems := problems or list(offloads.check(new)):
                raise ConfigError(self.path, problems)
            planner = Planner(difference, rpc)
            additions, conclusions = planner.additions(), planner.conclusions()
            if not request.dry_run:
                self._change(new, additions, conclusions)
        return [printable(step.text) for step in additions + conclusions if step.text]

    def _change(self, new: Config, additions: list[Step], conclusions: list[Step]) -> None:
        try:
            self.claims.hold_only(self.config.volume + new.volume)
            steps.take(self.path, additions)
            self.config = new
        finally:
            self.claims.hold_only(self.config.volume)
        with suppress(LanewayError):  # if it has died, the next agent gets the new orders
            self._instruct_agent()
        steps.take(self.path, conclusions)


def reachable_host(address: Address) -> str:
    """A wildcard listener is shown by its loopback address, which works as it stands."""
    loopback = "127.0.0.1" if address.host.version == 4 else "::1"
    return loopback if address.host.is_unspecified else str(address.host)


def connect_lines(served: layout.Layout) -> Iterator[str]:
    addresses = dict(reversed(served.listeners))
    hosts = dict(reversed(served.hosts))
    for name, (nqn, _) in served.namespaces.items():
        if not (address := addresses.get(nqn)):
            continue
        command = ["nvme", "connect", "-t", "tcp", "-a", reachable_host(address)]
        command += ["-s", str(address.port), "-n", nqn]
        host = hosts.get(nqn) if (nqn, ANYONE) not in served.hosts else None
        uses = served.host_keys.get((nqn, host or ""), {})
        command += ["-q", host] if host else []
        command += ["--dhchap-secret", "HOST_KEY"] * ("dhchap_key" in uses)
        command += ["--dhchap-ctrl-secret", "CTRL_KEY"] * ("dhchap_ctrlr_key" in uses)
        command += ["--tls"] * ("psk" in uses or served.listeners[nqn, address])
        note = "" if nqn in hosts else ", which admits no host until its tenants list one"
        yield f"{shlex.join(command)}  # volume {name}{note}"


def announce(server: Server) -> None:
    with Rpc(server.config.run_dir) as rpc:
        served = layout.Running(rpc)
    addresses = dict.fromkeys(str(address) for _, address in served.listeners)
    lines = [f"ready: listening on {', '.join(addresses) or 'nothing yet'}", *connect_lines(served)]
    print("\n".join(map(printable, lines)), flush=True)


class StopRequested(BaseException):
    pass


def request_stop(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    raise StopRequested


def log(*lines: str) -> None:
    print("".join(f"laneway: {line}\n" for line in lines), end="", file=sys.stderr, flush=True)


def logged_reload(server: Server, request: reload.Request) -> list[str]:
    changes = server.reload(request)
    if not request.dry_run:
        log(*(f"reload: {change}" for change in changes or ["nothing changed"]))
    return changes


def attend(server: Server, signals: bytes) -> None:
    try:
        if server.agent.poll() is not None:
            time.sleep(AGENT_RESTART_DELAY_S)
            if server.target.poll() is not None:
                return
            log("the agent ended; starting another")
            server.restart_agent()
    except LanewayError as error:
        log(str(error))
    try:
        if signal.SIGHUP in signals:
            logged_reload(server, reload.Request())
    except (LanewayError, OSError) as error:
        log(*(f"reload refused: {line}" for line in str(error).splitlines()))


def supervise(server: Server, signals: socket.socket, requests: socket.socket) -> None:
    """Returns when the target has ended."""
    while server.target.poll() is None:
        ready = select.select([signals, requests], [], [])[0]
        if signals in ready:
            attend(server, signals.recv(4096))
        if requests in ready:
            reload.answer(requests, partial(logged_reload, server))


def serve(path: Path, config: Config) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # for the agent, which has a socket for each caller
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = Server(path, config)
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
    for number in (signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    try:
        with server, reload.listening(config.run_dir) as requests:
            announce(server)
            systemd.notify_ready()
            supervise(server, signals, requests)
    except StopRequested:
        if not hasattr(server, "agent") or server.target.returncode in (
            -signal.SIGTERM,
            -signal.SIGINT,
        ):
            return  # it had not started
    if server.target.returncode == TARGET_EXIT_UNFLUSHED:
        raise LanewayError("the target stopped without flushing every volume; its log names them")
    if server.target.returncode:
        raise LanewayError(f"the target ended with status {server.target.returncode}")
