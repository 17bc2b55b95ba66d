"""The `laneway` command."""

import json
import os
import re
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from laneway import load, paths
from laneway.cli import (
    block,
    checkup,
    entry,
    handover,
    hdf5,
    importing,
    key,
    p4,
    status,
    survey,
    vm,
)
from laneway.config import loading
from laneway.config.schema import Port
from laneway.daemon import reload, startup
from laneway.daemon.serve import serve as run_server
from laneway.errors import LanewayError, log, printable
from laneway.lab.demo import demo as run_demo
from laneway.load import Client, Connection, Mechanism, Workload
from laneway.machine import doctor
from laneway.rpc import Rpc
from laneway.units import parse_size

MAX_RUNTIME_S = 10**7
EXIT_UNFINISHED = 3

app = entry.new_app("An NVMe-over-TCP target where a busy tenant cannot ruin a quiet one.")
app.add_typer(block.app)
app.add_typer(hdf5.app, name="hdf5")
app.add_typer(p4.app, name="p4")
app.add_typer(vm.app, name="vm")
app.add_typer(importing.app, name="import")
app.add_typer(key.app, name="key")
for group in entry.API_GROUPS:
    entry.add_group(app, group)
app.add_typer(handover.app)


class Pattern(StrEnum):
    RANDREAD = "randread"
    RANDWRITE = "randwrite"
    RANDRW = "randrw"
    READ = "read"
    WRITE = "write"


class Lane(StrEnum):
    LATENCY = "latency"
    THROUGHPUT = "throughput"


class DataPath(StrEnum):
    AUTO = "auto"
    TCP = "tcp"
    SHARED = "shared"
    MEDIATED = "mediated"
    DIRECT = "direct"


class MechanismName(StrEnum):
    ZERO_COPY = "zero-copy"
    POLLING = "polling"
    LOCK_FREE_SLOTS = "lock-free-slots"
    UNASKED_WRITES = "unasked-writes"


def size_of(option: str, text: str, minimum: int = 0) -> int:
    try:
        size = parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
    if size < minimum:
        raise typer.BadParameter("must not be 0", param_hint=option)
    return size


def port_of(
    device: str, source: str, gateway: str | None, vlan: int | None, mtu: int | None
) -> Port:
    keys: dict[str, object] = {"device": device, "addresses": source, "gateway": gateway or []}
    try:
        return Port.model_validate(keys | {"name": "perf", "vlan": vlan, "mtu": mtu})
    except ValidationError as error:
        raise typer.BadParameter(loading.explain(error.errors()[0])) from None


ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file, or SPDK's JSON.")]
HostNqn = Annotated[
    str | None,
    typer.Option(help="This host's name. Default: $LANEWAY_HOSTNQN, or /etc/nvme/hostnqn."),
]
LaneOption = Annotated[
    Lane | None, typer.Option(case_sensitive=False, help="The lane. Default: the tenant's.")
]
PathOption = Annotated[
    DataPath | None,
    typer.Option(case_sensitive=False, help="The way to the target. Default: auto."),
]
Force = Annotated[
    bool,
    typer.Option("--force", help="Write over a filesystem, a partition table or an HDF5 file."),
]
Digests = Annotated[bool, typer.Option("--digests", help="Use header and data digests.")]
HostKey = Annotated[
    str | None, typer.Option(metavar="FILE", help="The host's DH-HMAC-CHAP key, for TCP.")
]
CtrlKey = Annotated[
    str | None, typer.Option(metavar="FILE", help="The key that the target must prove it has.")
]
Psk = Annotated[str | None, typer.Option(metavar="FILE", help="Use TLS, with this key.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"laneway {version('laneway')}")
        raise typer.Exit


@app.callback()
def common_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=show_version, is_eager=True, help="Show the release."),
    ] = False,
) -> None:
    pass


@app.command()
def serve(
    config_file: ConfigFile,
    force: Annotated[bool, typer.Option("--force", help="Hand data on to other tenants.")] = False,
) -> None:
    """Run the target and its agent in the foreground, until SIGTERM or Ctrl-C.

    It prints a line that starts with "ready", and then the `nvme connect` line for each volume.
    When it is stopped, it first finishes the commands that it has accepted, and flushes.
    """
    run_server(config_file, loading.load(config_file), force)


@app.command()
def check(config_file: ConfigFile) -> None:
    """Check a configuration file, and change nothing.

    It prints what the file was understood to say, or else its mistakes, and the volumes that could
    not be served now.
    """
    loaded = loading.load(config_file)
    startup.check(config_file, loaded)
    print(f"{config_file}: ok")
    for line in loading.summary(loaded):
        print(f"  {line}")


def exit_if_unfinished(reply: reload.Reply) -> None:
    if reply.unfinished:
        log(*reply.unfinished, "the rest of the file is in force, and the agent goes on trying")
        raise typer.Exit(EXIT_UNFINISHED)


@app.command("reload")
def reload_target(
    config_file: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG]", help="Finds the target, by its run_dir.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the changes.")] = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Cut off attached hosts, and hand data on to other tenants."),
    ] = False,
) -> None:
    """Have a running target take up the changes to its file."""
    with Rpc(loading.run_dir_of(config_file)) if config_file else Rpc.find() as rpc:
        run_dir = rpc.run_dir
    reply = reload.ask(
        run_dir,
        reload.Request(path=config_file and config_file.absolute(), dry_run=dry_run, force=force),
    )
    lines = [printable(f"would {change}" if dry_run else change) for change in reply.changes]
    if lines or not reply.unfinished:
        print("\n".join(lines) or "nothing to change")
    exit_if_unfinished(reply)


@app.command()
def policy(config_file: ConfigFile) -> None:
    """Give a running target's tenants the policies that its configuration file has now."""
    loaded = loading.load(config_file)
    with Rpc(loaded.run_dir):  # which says so if there is no target
        reply = reload.ask(
            loaded.run_dir, reload.Request(path=config_file.absolute(), only_policies=True)
        )
    names = [tenant.name for tenant in loaded.tenant if tenant.policy]
    print(f"Tenants with a policy: {', '.join(names) or 'none'}")
    exit_if_unfinished(reply)


@app.command()
def perf(
    url: Annotated[str, typer.Argument(help="nvme+tcp://HOST[:4420]/NAME")],
    rw: Annotated[
        Pattern, typer.Option(case_sensitive=False, help="The pattern of I/O.")
    ] = Pattern.RANDREAD,
    bs: Annotated[str, typer.Option(help="The size of each I/O.")] = "4k",
    iodepth: Annotated[int, typer.Option(min=1, max=65536, help="I/Os in flight, per job.")] = 1,
    runtime: Annotated[float, typer.Option(help="How many seconds it runs.")] = 5,
    rate: Annotated[
        float | None,
        typer.Option(
            help="I/Os that fall due each second, for each job, which then keeps a CPU busy."
        ),
    ] = None,
    numjobs: Annotated[
        int,
        typer.Option(
            min=1, max=1024, help="How many jobs run. Each has a thread and a controller."
        ),
    ] = 1,
    rwmixread: Annotated[
        int, typer.Option(min=0, max=100, help="Percent of reads in randrw.")
    ] = 50,
    offset: Annotated[str, typer.Option(help="Where the range that is used begins.")] = "0",
    size: Annotated[str | None, typer.Option(help="Its length. Default: to the end.")] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Write a pattern, check reads, and read writes back.")
    ] = False,
    as_json: AsJson = False,
    stock: Annotated[
        bool,
        typer.Option(
            "--stock", help="Leave the extension off, and use one queue, as any host would."
        ),
    ] = False,
    digests: Digests = False,
    window: Annotated[
        int | None, typer.Option(min=1, max=32, help="Commands per completion. Default: adaptive.")
    ] = None,
    without: Annotated[
        list[MechanismName] | None,
        typer.Option(
            case_sensitive=False, help="Turn a mechanism of the local paths off, to see its worth."
        ),
    ] = None,
    hostnqn: HostNqn = None,
    lane: LaneOption = None,
    path: PathOption = None,
    force: Force = False,
    dhchap_key_file: HostKey = None,
    dhchap_ctrl_key_file: CtrlKey = None,
    psk_file: Psk = None,
    port: Annotated[
        str | None, typer.Option(metavar="DEVICE", help="Bypass the kernel, on this DPDK port.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="ADDRESS/PREFIX", help="The port's own address.")
    ] = None,
    gateway: Annotated[str | None, typer.Option(help="The port's router.")] = None,
    vlan: Annotated[int | None, typer.Option(min=1, max=4094, help="The port's VLAN.")] = None,
    mtu: Annotated[int | None, typer.Option(min=576, max=16000, help="The port's MTU.")] = None,
) -> None:
    """Measure a volume, on laneway or any other NVMe/TCP target.

    Latency runs from when an I/O was due, or else submitted, until it is reaped. Quantiles are
    right within 1%. The mean is split into the wait to be sent, the target's queues, its device,
    and the rest, which is called network and includes copying a `ram` volume. The last three need
    laneway's extension, a run without a reconnect, and I/Os of at most 1 MiB.

    With --verify, each sector names its own offset and write, and jobs split the range. A run that
    only reads checks an earlier one's data: it counts a blank sector as unverified, and anything
    else as an error.

    The object of --json has iops, mib_s, mean_us, p50_us, p99_us, p9999_us, max_us, unsent_us,
    network_us, queue_us, device_us, ios, seconds, errors, verified, unverified, path,
    fallback_reason, extension and reconnects.
    """
    if not 0 < runtime <= MAX_RUNTIME_S:
        raise typer.BadParameter(
            f"must be above 0, and at most {MAX_RUNTIME_S}", param_hint="--runtime"
        )
    if rate is not None and not 0.001 <= rate <= 10**9:
        raise typer.BadParameter("must be from 0.001 to 1000000000", param_hint="--rate")
    own_port = None
    if port or source or gateway or vlan or mtu:
        if not (port and source) or path not in (None, DataPath.AUTO, DataPath.TCP):
            raise LanewayError(
                "a DPDK port needs both --port and --source, and has only --path tcp"
            )
        own_port, path = port_of(port, source, gateway, vlan, mtu), DataPath.TCP
    off = Mechanism(sum({Mechanism[each.name] for each in without or []}))
    key_files = dhchap_key_file, dhchap_ctrl_key_file, psk_file
    connection = Connection(url, hostnqn, lane, path, stock, digests, window, off, *key_files)
    workloads = [
        Workload(
            f"job{job}",
            random=rw.startswith("rand"),
            read_percent=rwmixread if rw == Pattern.RANDRW else 100 * rw.endswith("read"),
            io_bytes=size_of("--bs", bs, minimum=1),
            depth=iodepth,
            offset=size_of("--offset", offset),
            size=0 if size is None else size_of("--size", size, minimum=1),
            # Jobs that check their writes must not overwrite each other's.
            part=job if verify else 0,
            part_count=numjobs if verify else 1,
            verify=verify,
            rate=rate,
        )
        for job in range(numjobs)
    ]
    threads = [[Client(connection, [each])] for each in workloads]
    report = load.run(threads, runtime, force=force, port=own_port, may_reconnect=True)
    facts = "path", "fallback_reason", "extension", "reconnects"
    total = report["total"] | {fact: report[fact] for fact in facts}
    total |= load.breakdown(report)
    print(json.dumps(total) if as_json else load.describe(total, verify))
    if total["errors"]:
        raise typer.Exit(1)


@app.command()
def cp(
    source: Annotated[str, typer.Argument(help="A file or a URL.")],
    dest: Annotated[str, typer.Argument(help="A URL or a file.")],
    size: Annotated[
        str | None, typer.Option(help="How much to copy. Default: all of the source.")
    ] = None,
    digests: Digests = False,
    hostnqn: HostNqn = None,
    lane: LaneOption = None,
    path: PathOption = None,
    force: Force = False,
    dhchap_key_file: HostKey = None,
    dhchap_ctrl_key_file: CtrlKey = None,
    psk_file: Psk = None,
) -> None:
    """Copy a file to the start of a volume, or a volume or snapshot to a file.

    The file may be a pipe. Zeroes become holes where they can. A volume is flushed afterwards, and
    its other bytes stay as they are.
    """
    from_volume, to_volume = (bool(re.match(r"[\w+.-]+://", each)) for each in (source, dest))
    if from_volume == to_volume:
        raise LanewayError(
            "one of SOURCE and DEST must be a file, and the other an nvme+tcp:// URL"
        )
    url, file = (dest, source) if to_volume else (source, dest)
    connection = Connection(
        url,
        hostnqn,
        lane,
        path,
        digests=digests,
        dhchap_key_file=dhchap_key_file,
        dhchap_ctrl_key_file=dhchap_ctrl_key_file,
        psk_file=psk_file,
    )
    job = {"connection": connection, "to_volume": to_volume, "force": force}
    if size is not None:
        job["size"] = size_of("--size", size)
    program = paths.program("laneway-copy")
    os.execv(program, [str(program), load.to_json(job), file])


@app.command("status")
def show_status(as_json: AsJson = False) -> None:
    """Show what is wrong with this machine's target, and its volumes, tenants and hosts."""
    with Rpc.find() as rpc:
        gathered = survey.gather(rpc)
    if as_json:
        print(json.dumps(gathered, indent=2))
    else:
        status.show(gathered)


@app.command()
def top(
    interval: Annotated[float, typer.Option(help="Seconds between updates.")] = 1,
    count: Annotated[int | None, typer.Option(min=1, help="Print so many, and stop.")] = None,
    volumes: Annotated[
        bool, typer.Option("--volumes", help="List volumes instead of tenants, as the key v does.")
    ] = False,
) -> None:
    """Watch this machine's target: who uses it, and who is held up by whom."""
    from laneway.cli.top import top as run_top

    if not 0.1 <= interval <= 3600:
        raise typer.BadParameter("must be from 0.1 to 3600", param_hint="--interval")
    with Rpc.find() as rpc:
        run_top(rpc, interval, count, volumes)


@app.command("doctor")
def examine_machine(
    config_file: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG]", help="Also check what this file needs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check this machine and its running target, and give the remedy for each lack.

    It looks at hugepages, drivers, offloads, privileges and tools, and at the target's volumes,
    pools, agent and cores. It fails if it finds a problem, which is a fault of the target or a lack
    that the file cannot do without.
    """
    config = loading.load(config_file) if config_file else None
    findings = [*doctor.examine(config), *checkup.examine(config.run_dir if config else None)]
    if as_json:
        print(json.dumps({"findings": [each._asdict() for each in findings]}, indent=2))
    else:
        print("\n".join(map(doctor.describe, findings)))
    if any(each.state == "problem" for each in findings):
        raise typer.Exit(1)


@app.command()
def demo(
    seconds: Annotated[
        float, typer.Option(min=0.1, max=600, help="The length of each of its four runs.")
    ] = 4,
    folder: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="Use a temporary file there, instead of memory."
        ),
    ] = None,
) -> None:
    """Show a quiet tenant beside four busy ones, with lanes off and then on."""
    run_demo(seconds, folder)


@app.command()
def bench(
    quick: Annotated[bool, typer.Option("--quick", help="Short runs of the main suites.")] = False,
    only: Annotated[str, typer.Option(help='Rows whose "SUITE: LOAD" matches this pattern.')] = "",
    rounds: Annotated[
        int | None,
        typer.Option(min=1, help="How often each row is run. Default: 5, or 3 if quick."),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(min=0.1, max=600, help="The length of a run. Default: 1, or 0.2 if quick."),
    ] = None,
    output: Annotated[
        Path, typer.Option(help="The folder for bench.json and bench.html.")
    ] = Path(),
) -> None:
    """Measure a target of its own, beside SPDK's if that is on PATH, and beside bare loops.

    The page that it writes opens with each of laneway's claims, and whether this machine met it.
    """
    from laneway.lab.benchmark import page, report, run

    output.mkdir(parents=True, exist_ok=True)
    rounds, seconds = rounds or (3 if quick else 5), seconds or (0.2 if quick else 1)
    with closing(run.run(only, quick, rounds, seconds)) as progress:
        for results in progress:
            (output / "bench.json").write_text(json.dumps(results, indent=1))
            (output / "bench.html").write_text(page.page(results), encoding="utf-8")
    report.show(results)
    print(f"Wrote {output / 'bench.json'} and {output / 'bench.html'}")
