"""What is done once, to a target that has just started; and a rehearsal of that, for `check`."""

import errno
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from laneway import paths
from laneway.config.checks import Problem, key_of
from laneway.config.loading import ConfigError, refuse_if_any, spdk_calls
from laneway.config.schema import Config
from laneway.daemon import storage
from laneway.daemon.desired import Desired, stored_volumes
from laneway.daemon.goal import Sources
from laneway.daemon.reconciler import Run
from laneway.errors import LanewayError
from laneway.machine.probe import Prober
from laneway.pools.folder import MARKER_NAME, check_new, reason_of
from laneway.rpc import NoTargetError, Rpc, RpcError
from laneway.state.records import Records, open_records
from laneway.state.verdicts import Judge, Verdict, WithheldError, is_reserved

START_TIMEOUT_S = 30
OPENING_PATIENCE_S = 3  # before hosts are let in to the rest
PROBE_PATIENCE_S = 5


def await_target(target: subprocess.Popen[bytes], run_dir: Path) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while target.poll() is None and time.monotonic() < deadline:
        try:
            with Rpc(run_dir):
                return
        except NoTargetError:
            time.sleep(0.01)
    raise LanewayError("the target did not start")


def storage_problems(
    config: Config, records: Records, force: bool, only_mistakes: bool
) -> Iterator[Problem]:
    volumes = {volume.name: volume for volume in stored_volumes(config)}
    judge = Judge(records, list(volumes.values()), force)
    patience_s = storage.PATIENCE_S if only_mistakes else PROBE_PATIENCE_S
    for name, verdict in storage.judge_all(judge, Prober(), volumes.values(), patience_s).items():
        # What has served before and no longer fits, as on a disk that has filled, stops no other.
        has_served = name in records.current and records.current[name].was_served
        if isinstance(verdict, WithheldError) and (
            not only_mistakes or (verdict.kind == "mistake" and not has_served)
        ):
            yield verdict.problem(volumes[name])


def call_or_refuse(rpc: Rpc, path: Path, where: str, method: str, /, **params: object) -> None:
    rpc.envelope = {}
    try:
        rpc.call(method, **params)
    except RpcError as error:
        raise ConfigError(path, [(where, str(error))]) from error


def create_ports(rpc: Rpc, desired: Desired) -> None:
    config = desired.config
    for port in config.port:
        settings = port.model_dump(mode="json", exclude={"trust_dscp"})
        settings["gateways"] = settings.pop("gateway")
        call_or_refuse(rpc, desired.path, key_of(port, "device"), "laneway_port_create", **settings)
    if config.p4.engine:
        call_or_refuse(
            rpc,
            desired.path,
            "p4: engine",
            "laneway_p4_set_engine",
            port=config.p4.engine,
            timeout_ms=config.p4.engine_timeout_ms,
        )


def replay_saved_calls(run: Run) -> None:
    """As RPC's own, but their files are held to the records as any others are."""
    config, records = run.desired.config, run.records()
    calls = spdk_calls(config)
    volumes = (
        {volume.name: volume for call in calls if (volume := call.volume)} if run.opens else {}
    )
    judge = Judge(records, stored_volumes(config), force=False)
    verdicts = storage.judge_all(judge, run.prober, volumes.values(), PROBE_PATIENCE_S)
    if volumes:
        storage.commit(records, run.prober, volumes.values(), verdicts, PROBE_PATIENCE_S)
    for call in calls:
        assert config.spdk_config
        params, volume = call.params, call.volume
        verdict = verdicts.get(volume.name) if volume else None
        if isinstance(verdict, WithheldError):
            raise ConfigError(config.spdk_config, [(call.where, str(verdict))])
        if volume and verdict:
            params = (
                {"thin": False} if is_reserved(volume, verdict.record.was_made) else {}
            ) | params
            params |= {
                "backing": verdict.record.backing,
                "block_size": params.get("block_size") or verdict.block_size,
            }
        call_or_refuse(run.rpc, config.spdk_config, call.where, call.method, **params)
    if volumes:
        opened = run.observe().volumes
        for name, verdict in verdicts.items():
            if isinstance(verdict, Verdict) and name in opened:
                storage.note_served(records, verdict.record, volumes[name], opened[name])
        records.save()


def configure(run: Run) -> None:
    desired = run.desired
    create_ports(run.rpc, desired)
    # An address may yet come up. But if every one is taken, this is a second start by mistake.
    tried = run.set_listeners()
    lasting = [code for code in tried.error_codes if code != -errno.EADDRNOTAVAIL]
    if len(lasting) == len(desired.config.listener):
        refuse_if_any(desired.path, tried.waiting)
    refuse_if_any(desired.path, run.converge(OPENING_PATIENCE_S).mistakes)
    replay_saved_calls(run)
    run.call("laneway_start")


def rehearse(sources: Sources) -> None:
    """Makes the saved calls on a target that touches no disk and no address."""
    with tempfile.TemporaryDirectory(prefix="laneway-") as folder:
        command = [str(paths.program("laneway-target")), "--rehearse", "--exit-with-parent"]
        command += [
            "--core",
            str(min(os.sched_getaffinity(0))),
            "--rpc-socket",
            f"{folder}/{paths.RPC_SOCKET_NAME}",
        ]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as target:
            try:
                await_target(target, Path(folder))
                with Rpc(Path(folder)) as rpc:
                    configure(Run(rpc, Prober(), sources, opens=False))
            finally:
                target.terminate()


def remembered(desired: Desired) -> Sources:
    """With the pools' volumes as state_dir remembers them, even if the file has their names."""
    sources = Sources(desired)
    sources.catalog.adopt(desired.config.model_copy(update={"volume": []}))
    return sources


def pool_problems(sources: Sources) -> Iterator[Problem]:
    pools = [each for each in sources.catalog.pools.values() if each.table.path]
    found = Prober().look((pool.table.folder / MARKER_NAME for pool in pools), PROBE_PATIENCE_S)
    for pool in pools:
        where, marker = key_of(pool.table, "path"), found.get(pool.table.folder / MARKER_NAME)
        if not marker:
            yield where, f"{pool.table.folder} does not answer"
        elif marker.errno:
            try:
                check_new(pool.table, pool.uuid)
            except (LanewayError, OSError) as error:
                yield where, reason_of(pool.table, error)


def check(path: Path, config: Config) -> None:
    """All that `serve` would refuse, or could not serve just now. It changes nothing."""
    try:
        records = open_records(config.state_dir, path, stored_volumes(config), to_write=False)
        sources = remembered(Desired.of(path, config, records.identity))
    except (LanewayError, OSError) as error:
        raise ConfigError(path, [("state_dir", str(error))]) from error
    if config.spdk_config:
        rehearse(Sources(sources.desired))
    refuse_if_any(path, sources.clashes(sources.desired, force=False))
    refuse_if_any(path, pool_problems(sources))
    refuse_if_any(path, storage_problems(config, records, force=False, only_mistakes=False))
