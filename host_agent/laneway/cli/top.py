"""`laneway top`: who uses the target now, and who is held up by whom."""

import itertools
import math
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from laneway.daemon.metrics.activity import Activity, Holdup, Reading, TenantActivity, Traffic
from laneway.errors import printable
from laneway.rpc import Rpc

BAR_CELLS = 5
MAX_HEADLINES = 3
MAX_NAMED_RIVALS = 3
MAX_VOLUME_ROWS = 5
RECENT_REFUSAL_S = 60
HURT_STYLE, HOG_STYLE = "bold red", "bold yellow"


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def short_count(count: float) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.3g}M"
    return f"{count / 1e3:.3g}K" if count >= 999.5 else f"{count:.0f}"


def short_time(time_us: float | None) -> str:
    if time_us is None:
        return "-"
    if time_us == math.inf:
        return "long"
    if time_us >= 1e6:
        return f"{time_us / 1e6:.2g} s"
    return f"{time_us / 1e3:.0f} ms" if time_us >= 1e3 else f"{time_us:.0f} µs"


def some_of(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + f" +{len(names) - most}" * (len(names) > most)


def holdup_cell(holdup: Holdup | None) -> str:
    if not holdup:
        return ""
    if not holdup.rivals:
        return f"its {holdup.place}"
    return f"{holdup.place}: {some_of(holdup.rivals, 1)}"


def headline(name: str, holdup: Holdup) -> str:
    how = f"waits {holdup.share:.0%} of the time for the core"
    if holdup.place == "device":
        how = "shares a device"
    return f"{name} is held up by {some_of(holdup.rivals, MAX_NAMED_RIVALS)}: it {how}"


def traffic_cells(traffic: Traffic) -> list[str]:
    mib_s = traffic.per_second("bytes") / 2**20
    return [
        short_count(traffic.per_second("commands")),
        f"{mib_s:.{int(mib_s < 10)}f}",
        short_time(traffic.latency_bound_us(0.99)),
    ]


def traffic_table(width: int, name: str, before: list[Column], after: list[Column]) -> Table:
    """Names give way, so that figures are never cut."""
    figures = [
        Column(title, justify="right", width=cells)
        for title, cells in (("IOPS", 5), ("MiB/s", 5), ("p99 ≤", 6))
    ]
    first = Column(name, max_width=max(width - 66, 8))
    table = Table(
        first, *before, *figures, *after, box=None, pad_edge=False, header_style="reverse"
    )
    for column in table.columns:
        column.no_wrap = True
    return table


def core_cell(share: float) -> str:
    return f"{'█' * min(round(share * BAR_CELLS), BAR_CELLS):·<{BAR_CELLS}}{share:5.0%}"


def tenant_table(
    activity: Activity, tenants: list[TenantActivity], styles: dict[str, str], width: int
) -> Table:
    holdups = Column("held up by", max_width=max(18, width // 4))
    table = traffic_table(width, "tenant", [Column("lane")], [Column("core"), holdups])
    for tenant in tenants:
        cells = [tenant.name, tenant.lane, *traffic_cells(tenant), core_cell(tenant.core_share)]
        cells.append(holdup_cell(activity.holdups[tenant.name]))
        table.add_row(*map(line, cells), style=styles.get(tenant.name))
    return table


def volume_table(volumes: list[Traffic], width: int) -> Table:
    table = traffic_table(width, "volume", [], [Column("errors/s", justify="right")])
    for volume in volumes:
        errors = short_count(math.ceil(volume.per_second("errors")))
        table.add_row(*map(line, [volume.name, *traffic_cells(volume), errors]))
    return table


def heading(activity: Activity, hurt: dict[str, Holdup]) -> list[Text]:
    status = activity.status
    cores = zip(status["cores"], activity.core_shares, strict=True)
    loads = ", ".join(f"CPU {core['cpu']} {share:.0%} busy" for core, share in cores)
    title = f"laneway {status['version']}, the last {activity.elapsed_ns / 1e9:.1f} s: {loads}"
    worst = sorted(hurt, key=lambda name: -hurt[name].share)[:MAX_HEADLINES]
    lines = [line(headline(name, hurt[name]), HURT_STYLE) for name in worst]
    lines = lines or [line("No tenant is held up by a heavier one.", "green")]
    if any(refusal["age_s"] < RECENT_REFUSAL_S for refusal in status["refused_connects"]):
        lines.append(line("A host was refused in the last minute; `laneway status` says why."))
    return [line(title, "bold"), *lines]


def screen(activity: Activity, width: int, height: int | None) -> Group:
    """Without a height, nothing that is in use is left out."""
    hurt = {name: each for name, each in activity.holdups.items() if each and each.unequal}
    styles = {name: HOG_STYLE for holdup in hurt.values() for name in holdup.rivals}
    styles |= dict.fromkeys(hurt, HURT_STYLE)
    above = heading(activity, hurt)
    volumes = [volume for volume in activity.volumes if volume.amount("commands")]
    volumes.sort(key=lambda volume: -volume.amount("bytes"))
    active = [each for each in activity.tenants if each.attached or each.amount("commands")]
    active.sort(key=lambda each: (each.name not in hurt, -round(each.core_share, 1), each.name))
    shown, shown_volumes = active, volumes
    if height:
        shown_volumes = volumes[:MAX_VOLUME_ROWS]
        shown = active[: max(height - len(above) - len(shown_volumes) - 6, 1)]
    left_out = {
        "more tenants": len(active) - len(shown),
        "idle tenants": len(activity.tenants) - len(active),
        "more volumes": len(volumes) - len(shown_volumes),
        "idle volumes": len(activity.volumes) - len(volumes),
    }
    notes = [f"{kind}: {count}" for kind, count in left_out.items() if count]
    tables = tenant_table(activity, shown, styles, width), volume_table(shown_volumes, width)
    footer = line("; ".join(notes + ["q quits"] * bool(height)), "dim")
    return Group(*above, "", tables[0], "", tables[1], "", footer)


@contextmanager
def keys_as_typed() -> Iterator[list[int]]:
    """Yields the keyboard's descriptor, if there is a keyboard."""
    if not os.isatty(0):
        yield []
        return
    settings = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, settings)


def wait_unless_quit(keyboard: list[int], duration_s: float) -> bool:
    deadline = time.monotonic() + duration_s
    while select.select(keyboard, [], [], max(deadline - time.monotonic(), 0))[0]:
        if os.read(keyboard[0], 1).lower() in (b"q", b""):
            return False
    return True


def watch(rpc: Rpc, interval_s: float, keyboard: list[int]) -> Iterator[Activity]:
    before = Reading.take(rpc)
    while wait_unless_quit(keyboard, interval_s):
        after = Reading.take(rpc)
        yield Activity(before, after)
        before = after


def top(rpc: Rpc, interval_s: float, count: int | None) -> None:
    """It takes the screen over only on a terminal, and without a count."""
    console = Console(highlight=False)
    with suppress(KeyboardInterrupt):
        if count or not sys.stdout.isatty() or console.is_dumb_terminal:
            for activity in itertools.islice(watch(rpc, interval_s, []), count):
                console.print(screen(activity, console.width, None), "")
            return
        live = Live("Measuring...", console=console, screen=True, auto_refresh=False)
        with keys_as_typed() as keyboard, live:
            live.refresh()
            for activity in watch(rpc, interval_s, keyboard):
                live.update(screen(activity, *console.size), refresh=True)
