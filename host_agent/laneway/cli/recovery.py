"""What to do about a volume of the file whose data is not as it was."""

from contextlib import suppress
from pathlib import Path

from laneway.config import loading
from laneway.config.schema import Config, Volume
from laneway.daemon.desired import stored_volumes
from laneway.daemon.startup import PROBE_PATIENCE_S
from laneway.errors import LanewayError, printable
from laneway.machine.probe import Found, Prober
from laneway.rpc import NoTargetError, Rpc
from laneway.state.records import Record, Records, open_records


def find(config_file: Path, name: str) -> tuple[Config, Volume, Records, Found | None]:
    config = loading.load(config_file, to_serve=False)
    volumes = stored_volumes(config)
    if not (volume := next((each for each in volumes if each.name == name), None)):
        raise LanewayError(f'{config_file} has no volume "{name}" that keeps data')
    with suppress(NoTargetError), Rpc(config.run_dir) as rpc:
        rpc.call("laneway_bdev_examine")
        if rpc.call("laneway_get_state")["volumes"].get(name, {}).get("available"):
            raise LanewayError(f'volume "{name}" is being served, and nothing is wrong with it')
    found = Prober().look([volume.path], PROBE_PATIENCE_S).get(volume.path) if volume.path else None
    if volume.path and not found:
        raise LanewayError(f"{volume.path} does not answer")
    return (
        config,
        volume,
        open_records(config.state_dir, config_file, volumes, to_write=True),
        found,
    )


def take(
    records: Records, record: Record, volume: Volume, found: Found | None, force: bool
) -> None:
    other = records.by_backing.get(found.backing) if found else None
    if other and other.name != volume.name and other.was_served and not force:
        whose = ", ".join(other.tenants) or "nobody"
        raise LanewayError(
            f'{volume.source} holds the data of volume "{other.name}", of {whose}; '
            "to take it anyway, use --force"
        )
    records.name(record, volume)
    records.bind(record, found.backing or None if found else None)
    record.size_bytes, record.damage = found.size_bytes if found else 0, "accepted"
    records.save()


def accept(config_file: Path, name: str, force: bool) -> None:
    _, volume, records, found = find(config_file, name)
    if found and not found.size_bytes:
        raise LanewayError(
            f"{volume.path} is missing or empty, so it is not the data that hosts know; "
            "restore it, or use `laneway volume reset`"
        )
    earlier = (
        each
        for each in reversed(records.all)
        if each.was_served and (each.uuid == volume.uuid or each.name == name)
    )
    if not (record := records.current.get(name)) or not record.was_served:
        record = next(earlier, None) or record or records.draft(volume)
    take(records, record, volume, found, force)
    print(printable(f'volume "{name}" is now {volume.source}, with UUID {record.uuid}'))


def reset(config_file: Path, name: str, force: bool) -> None:
    config, volume, records, found = find(config_file, name)
    before = records.current.get(name)
    fixed = before and (before.uuid == volume.uuid or before.nguid == volume.nguid)
    if fixed or name not in {each.name for each in config.volume}:
        remedy = (
            "change or remove its uuid and nguid first"
            if fixed
            else "rename its bdev, and give that a new uuid"
        )
        raise LanewayError(f'hosts would take the new volume "{name}" for the old one; {remedy}')
    records.used_names.add(name)
    record = records.draft(volume)
    record.was_made = bool(before and before.was_made and found and not found.size_bytes)
    take(records, record, volume, found, force)
    print(printable(f'volume "{name}" starts afresh, with UUID {record.uuid}'))
