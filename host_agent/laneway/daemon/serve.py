"""Runs the target and its agent as child processes."""

import fcntl
import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from laneway import agent, paths
from laneway.config.loading import ConfigError, refuse_if_any
from laneway.config.plugin_backends import check_hugepages, target_options
from laneway.config.schema import Config
from laneway.daemon import broker, reload, startup, systemd
from laneway.daemon.desired import Desired, stored_volumes
from laneway.daemon.sockets import listening_privately
from laneway.errors import LanewayError, log
from laneway.machine import hugepages, offloads, pci
from laneway.state import claims, notes
from laneway.state.records import open_records

AGENT_RESTART_DELAY_S = 0.5
BACKLOG = 16384  # as many as the target has connections
EXIT_PATIENCE_S = 3
PF_EXITING = 4  # among the kernel's flags of a process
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


def listen_early(config: Config) -> list[int]:
    """A host that is refused waits a whole second. The target reports an address that it lacks."""
    descriptors = []
    for host, port in (each.address for each in config.listener):
        family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
        with suppress(OSError):
            early = socket.create_server((str(host), port), family=family, backlog=BACKLOG)
            descriptors.append(early.detach())
    return descriptors


def is_exiting(pid: int) -> bool:
    flags = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[6]
    return bool(int(flags) & PF_EXITING)


class Server:
    """A context in which the target serves `config`, until a reload brings another."""

    def __init__(self, path: Path, config: Config, force: bool = False) -> None:
        self.path, self.config, self.force = path, config, force
        self._cleanup = ExitStack()

    def _accept_file(self, cleanup: ExitStack) -> None:
        path, config = self.path, self.config
        try:
            records = open_records(config.state_dir, path, stored_volumes(config), to_write=True)
            self.claims = cleanup.enter_context((config.state_dir / claims.FILE_NAME).open("ab"))
        except (LanewayError, OSError) as error:
            raise ConfigError(path, [("state_dir", str(error))]) from error
        refuse_if_any(path, claims.claim(self.claims.fileno(), config))
        refuse_if_any(
            path, startup.storage_problems(config, records, self.force, only_mistakes=True)
        )
        desired = Desired.of(path, config, records.identity)
        refuse_if_any(path, startup.remembered(desired).clashes(desired, self.force))
        notes.remove_all(config.run_dir)
        cleanup.callback(notes.remove_all, config.run_dir)
        desired.write()

    def __enter__(self) -> Self:
        run_dir, checks = self.config.run_dir, (offloads.check, pci.check, check_hugepages)
        refuse_if_any(self.path, (problem for check in checks for problem in check(self.config)))
        with ExitStack() as cleanup:
            lock = cleanup.enter_context(claim_run_dir(self.path, run_dir))
            self._accept_file(cleanup)
            self.public_socket = cleanup.enter_context(broker.listen(run_dir))
            cleanup.callback(
                (run_dir / paths.PUBLIC_FOLDER_NAME / paths.AGENT_SOCKET_NAME).unlink,
                missing_ok=True,
            )
            self.requests, self.api_socket = (
                cleanup.enter_context(listening_privately(run_dir / name))
                for name in (reload.SOCKET_NAME, paths.API_SOCKET_NAME)
            )
            self.target = self._spawn_target(lock)
            cleanup.callback(self._stop_target)
            self.agent = self._spawn_agent()  # now, so that the two start up side by side
            cleanup.callback(self._stop_agent)
            startup.await_target(self.target, run_dir)
            self.announcement = self._instruct_agent(self.force)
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
        listeners = systemd.take_sockets() + listen_early(self.config)
        command += [f"--listener-fd={descriptor}" for descriptor in listeners]
        target = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=[run_dir_lock, *listeners],
        )
        for descriptor in listeners:
            os.close(descriptor)
        return target

    def _stop_target(self) -> None:
        """A target whose disk hangs cannot finish exiting, and must not keep us from it."""
        self.target.terminate()
        was_exiting = False
        while True:
            with suppress(subprocess.TimeoutExpired):
                self.target.wait(EXIT_PATIENCE_S)
                return
            if was_exiting:
                log(f"process {self.target.pid} cannot end until its disk answers")
                return
            was_exiting = is_exiting(self.target.pid)

    def _spawn_agent(self) -> subprocess.Popen[str]:
        # Ours, so that a client waits out a change of agents, and the claims outlast one.
        descriptors = [
            each.fileno()
            for each in (self.public_socket, self.requests, self.api_socket, self.claims)
        ]
        return subprocess.Popen(
            [sys.executable, "-P", "-m", agent.__name__, *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,  # Ctrl-C is ours to act on
        )

    def _instruct_agent(self, force: bool = False) -> list[str]:
        assert self.agent.stdin
        assert self.agent.stdout
        try:
            line = json.dumps({"run_dir": str(self.config.run_dir), "force": force})
            print(line, file=self.agent.stdin, flush=True)

            answer = self.agent.stdout.readline()
        except BrokenPipeError:
            answer = ""
        if "error" in (outcome := json.loads(answer) if answer else {"error": "the agent died"}):
            raise LanewayError(outcome["error"])
        return list(outcome["ready"])

    def _stop_agent(self) -> None:
        # When its input ends, it takes its connections' entries off a device.
        if self.config.p4.address:
            with suppress(subprocess.TimeoutExpired):
                self.agent.communicate(timeout=AGENT_STOP_TIMEOUT_S)
                return
        self.agent.kill()
        try:
            self.agent.communicate(timeout=EXIT_PATIENCE_S)
        except subprocess.TimeoutExpired:
            log(f"process {self.agent.pid} cannot end until a pool's disk answers")

    def restart_agent(self) -> None:
        self._stop_agent()
        self.agent = self._spawn_agent()
        self._instruct_agent()


class StopRequested(BaseException):
    pass


def request_stop(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    raise StopRequested


def attend(server: Server, signals: bytes) -> None:
    try:
        if server.agent.poll() is not None or is_exiting(server.agent.pid):
            time.sleep(AGENT_RESTART_DELAY_S)
            if server.target.poll() is not None:
                return
            log("the agent ended; starting another")
            server.restart_agent()
    except LanewayError as error:
        log(*str(error).splitlines())
    if signal.SIGHUP in signals:
        reload.send(server.config.run_dir, reload.Request()).close()  # the agent logs the outcome


@contextmanager
def noting(*numbers: signal.Signals) -> Iterator[socket.socket]:
    """Yields a socket that gets a byte for each signal."""
    signals, wakeup = socket.socketpair()
    with signals, wakeup:
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
        try:
            for number in numbers:
                signal.signal(number, lambda *_: None)
            yield signals
        finally:
            signal.set_wakeup_fd(-1)  # or a child that ends late writes to a closed descriptor


def serve(path: Path, config: Config, force: bool) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # for the agent, which has a socket for each caller
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = Server(path, config, force)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    try:
        with noting(signal.SIGHUP, signal.SIGCHLD) as signals, server:
            print("\n".join(server.announcement), flush=True)
            systemd.notify_ready()
            while server.target.poll() is None and not is_exiting(server.target.pid):
                has_signals = select.select([signals], [], [], EXIT_PATIENCE_S)[0]
                attend(server, signals.recv(4096) if has_signals else b"")
    except StopRequested:
        if not hasattr(server, "agent") or server.target.returncode in (
            -signal.SIGTERM,
            -signal.SIGINT,
        ):
            return  # it had not started
    if server.target.returncode is None:
        raise LanewayError("the target cannot finish exiting, as a disk does not answer")
    if server.target.returncode == TARGET_EXIT_UNFLUSHED:
        raise LanewayError("the target stopped without flushing every volume; its log names them")
    if server.target.returncode:
        raise LanewayError(f"the target ended with status {server.target.returncode}")
