"""The steps for volumes: declaring, opening, changing and removing them, and their namespaces."""

from collections.abc import Callable, Iterator
from uuid import UUID, uuid5

from laneway.config.checks import key_of
from laneway.config.schema import Volume
from laneway.config.values import CAP_KEYS
from laneway.daemon import creation
from laneway.daemon.desired import Params
from laneway.daemon.goal import Goal
from laneway.daemon.observed import AGENT, Facts, Observed, owned
from laneway.daemon.step import Step, differences
from laneway.paths import reservations_file
from laneway.state import identity
from laneway.state.records import IN_MEMORY, Record, Records
from laneway.state.verdicts import Verdict, WithheldError, is_reserved
from laneway.units import format_size

NOT_YET_TRIED = "it is opening"


def where_of(volume: Volume) -> str:
    return key_of(
        volume,
        "path" if volume.path else "bdev" if volume.bdev else "image" if volume.image else "size",
    )


def opened_source(facts: Facts) -> str | None:
    params = facts["origin"]["params"]
    source: str | None = params.get("filename") or params.get("image")
    return source


class VolumeSteps:
    def __init__(self, goal: Goal, observed: Observed, records: Callable[[], Records]) -> None:
        self.goal, self.observed, self.records = goal, observed, records
        self.own = owned(observed.volumes)
        self.volumes = {
            name: volume
            for name, volume in goal.volumes.items()
            if not observed.was_removed("volume", name)
            and (name in self.own or name not in observed.volumes)
        }
        self.in_flux: set[str] = set()  # those that a step of this pass is changing

    def _record(self, volume: Volume) -> Record | None:
        """A pool keeps its own."""
        has_one = volume.source and volume.name not in self.goal.pools
        return self.records().current.get(volume.name) if has_one else None

    def _life_of(self, volume: Volume) -> UUID:
        """Differs each time that the target has made a volume of that name."""
        return uuid5(
            UUID(self.observed.state["run_id"]), str(self.own.get(volume.name, {}).get("serial"))
        )

    def _identifiers(self, volume: Volume) -> tuple[UUID, UUID]:
        if volume.uuid and volume.nguid:
            return volume.uuid, volume.nguid
        record = self._record(volume)
        if record and record.backing != IN_MEMORY:
            return volume.uuid or record.uuid, volume.nguid or record.nguid
        if volume.backend == "null" or (volume.source and not record):
            uuid = identity.first_uuid_of(volume.name, self.goal.identity)
        else:  # its data goes when the target stops, and so does its identity
            uuid = identity.first_uuid_of(volume.name, self._life_of(volume))
        return volume.uuid or uuid, volume.nguid or volume.uuid or uuid

    def _shape(self, volume: Volume) -> Params:
        record = self._record(volume)
        return {
            "name": volume.name,
            "uuid": str(self._identifiers(volume)[0]),
            "block_size": volume.block_size
            or (record.block_size if record else None if volume.source else 512),
            "readonly": volume.read_only,
        }

    def _declare(self, volume: Volume, reason: str, news: list[str]) -> Step:
        params, record = self._shape(volume), self._record(volume)
        size = max(volume.size or 0, record.size_bytes if record else 0)
        params |= {
            "size": size - size % (params["block_size"] or 512),
            "write_cache": volume.write_cache,
            "reason": reason,
        }
        return Step("laneway_bdev_declare", params, key_of(volume, "name"), news, where_of(volume))

    def keep_free(self) -> Iterator[Step]:
        had = {each["filesystem"]: each["bytes"] for each in self.observed.state["kept_free"]}
        for filesystem in self.goal.kept_bytes.keys() | (had if self.goal.has_all_pools else {}):
            if (wanted := self.goal.kept_bytes[filesystem]) != had.get(filesystem):
                yield Step(
                    "laneway_filesystem_keep_free",
                    {"filesystem": filesystem, "bytes": wanted},
                    "pool",
                )

    def release(self) -> Iterator[Step]:
        """Ends a hold or a mirror whose command is over. Records say whether a move happened."""
        pending = {each["volume"] for each in self.observed.state["pending"]}
        for name, facts in self.own.items():
            mirror = facts["mirror"] or {"state": "ended"}
            if mirror["state"] == "ended" and not facts["is_held"]:
                continue
            self.in_flux.add(name)
            volume, pool = self.volumes.get(name), self.goal.pools.get(name)
            is_level = mirror["state"] == "level"
            has_moved = bool(is_level and volume and str(volume.path) == mirror["path"])
            if is_level and pool and not pool.folder and not has_moved:
                continue  # what is remembered of that pool may be behind
            if name not in self.goal.steered and name not in pending:
                yield Step(
                    "laneway_bdev_release", {"name": name, "switch": has_moved}, f'volume "{name}"'
                )

    def remove(self) -> Iterator[Step]:
        for name in self.own.keys() - self.volumes.keys() - self.goal.steered:
            yield Step(
                "laneway_bdev_delete",
                {"name": name},
                f'volume "{name}"',
                [f'remove volume "{name}"'],
            )

    def declare(self) -> Iterator[Step]:
        for name, volume in self.volumes.items():
            if name not in self.own:
                self.in_flux.add(name)
                yield self._declare(volume, NOT_YET_TRIED, [f'add volume "{name}"'])

    def _namespace(self, volume: Volume) -> Facts:
        uuid, nguid = self._identifiers(volume)
        nqn = identity.nqn_of(volume, self.goal.identity)
        return {"nqn": nqn, "nsid": volume.nsid or 1, "uuid": str(uuid), "nguid": str(nguid)}

    def _withdraw_if_other(self, volume: Volume) -> Iterator[Step]:
        """Before it opens, so that no host finds other data under the identifiers that it knows."""
        had = self.observed.namespaces.get(volume.name)
        if (
            had
            and had != self._namespace(volume)
            and self.observed.subsystems[had["nqn"]]["owner"] == AGENT
        ):
            self.in_flux.add(volume.name)
            yield Step(
                "nvmf_subsystem_remove_ns",
                {key: had[key] for key in ("nqn", "nsid")},
                key_of(volume, "uuid"),
                subject=where_of(volume),
            )

    def _open(self, volume: Volume, record: Record | None) -> Step:
        method, params = creation.fixed_part(volume, self.goal.config)
        params |= self._shape(volume) | creation.size_part(volume)
        if record:
            params["backing"] = record.backing
        if volume.name in self.goal.pools and volume.image:
            params["lock"] = "@" not in volume.name
        elif volume.name in self.goal.pools:
            params |= {"create": False, "grow": False, "thin": volume.thin}
        if record and volume.path:
            params |= {"create": False, "thin": not is_reserved(volume, record.was_made)}
        self.in_flux.add(volume.name)
        news = [f'open volume "{volume.name}"'] * (self.own[volume.name]["reason"] != NOT_YET_TRIED)
        return Step(
            method,
            params,
            where_of(volume),
            news,
            where_of(volume),
            {where_of(volume)},
            may_wait=True,
        )

    def _close(self, volume: Volume) -> Step:
        self.in_flux.add(volume.name)
        return Step(
            "laneway_bdev_close",
            {"name": volume.name, "reason": "it is opening again"},
            where_of(volume),
            may_wait=True,
        )

    def _must_reopen(self, volume: Volume, facts: Facts, record: Record) -> bool:
        """For one that has failed, and whose path leads to data that may be served."""
        # A disk that has come back has lost what it had cached, so that is a person's decision.
        is_back = facts["condition"] == "gone" and facts["space"] is None and not volume.write_cache
        is_other = record.backing != facts["backing"] or record.damage == "accepted"
        return is_back or is_other or bool(creation.changed_keys(volume, self.goal.config, facts))

    def _change(self, volume: Volume, facts: Facts, may_grow: bool) -> Iterator[Step]:
        name = volume.name
        if name in self.goal.pools and opened_source(facts) != volume.source:
            yield self._close(volume)
            return
        if (
            self.observed.as_owned("volume", name, "readonly", facts["read_only"])
            != volume.read_only
        ):
            news = [f'make volume "{name}" {"read-only" if volume.read_only else "writable"}']
            step = Step(
                "laneway_bdev_set",
                {"name": name, "readonly": volume.read_only},
                key_of(volume, "read_only"),
                may_wait=True,
            )
            step = (
                step
                if volume.read_only or facts["writable"] or volume.path
                else self._close(volume)
            )
            step.news = news
            yield step
        if volume.image:  # the target follows its size by itself
            return
        present = facts["present_bytes"] - facts["present_bytes"] % facts["block_size"]
        if (
            size := max(volume.size or 0, present * (may_grow and name not in self.goal.pools))
        ) > facts["size_bytes"]:
            news = [f'grow volume "{name}" to {format_size(size)}']
            yield Step(
                "laneway_bdev_grow",
                {"name": name, "size": size},
                key_of(volume, "size"),
                news,
                may_wait=True,
            )

    def _cap(self, volume: Volume, facts: Facts) -> Iterator[Step]:
        had = {
            key: self.observed.as_owned("volume", volume.name, key, facts[key]) for key in CAP_KEYS
        }
        if changed := {
            key: cap for key in CAP_KEYS if (cap := getattr(volume, key) or 0) != had[key]
        }:
            news = [f'change volume "{volume.name}": {differences(had, had | changed)}']
            yield Step(
                "laneway_bdev_set",
                {"name": volume.name} | changed,
                key_of(volume, "max_iops"),
                news,
                implied_by=f'add volume "{volume.name}"',
            )

    def _is_free(self, name: str, facts: Facts) -> bool:
        return not (
            facts["is_busy"] or facts["mirror"] or name in self.in_flux or name in self.goal.steered
        )

    def change(self, may_grow: bool) -> Iterator[Step]:
        """`may_grow` also takes up what a file or device has grown by."""
        for name, volume in self.volumes.items():
            if not (facts := self.own.get(name)):
                continue
            yield from self._cap(volume, facts)
            if facts["available"] and self._is_free(name, facts):
                yield from self._withdraw_if_other(volume)
                yield from self._change(volume, facts, may_grow)

    def unavailable(self) -> list[Volume]:
        return [
            volume
            for name, volume in self.volumes.items()
            if (facts := self.own.get(name))
            and not facts["available"]
            and self._is_free(name, facts)
        ]

    def open_in_pool(self, volume: Volume) -> Iterator[Step]:
        facts, pool = self.own[volume.name], self.goal.pools[volume.name]
        if not pool.is_available:
            yield from self.open(volume, WithheldError(f'pool "{pool.name}" is unavailable'))
        elif not facts["is_open"]:
            yield from self.open(volume, None)
        elif opened_source(facts) != volume.source or (
            facts["condition"] == "gone" and not volume.write_cache
        ):
            yield self._close(volume)

    def open(self, volume: Volume, verdict: Verdict | WithheldError | None) -> Iterator[Step]:
        facts = self.own[volume.name]
        if isinstance(verdict, WithheldError):
            if not facts["is_open"] and facts["reason"] != str(verdict)[: len(facts["reason"])]:
                yield self._declare(volume, str(verdict), [])
        elif not facts["is_open"]:
            yield from self._withdraw_if_other(volume)
            yield self._open(volume, verdict.record if verdict else None)
        elif verdict and self._must_reopen(volume, facts, verdict.record):
            yield self._close(volume)

    def add_namespaces(
        self, present_nqns: set[str], ready_nqns: set[str], is_overdue: bool
    ) -> Iterator[Step]:
        """Each waits a while for its volume to open. `ready_nqns` gets their subsystems."""
        for nqn, subsystem in self.goal.subsystems.items():
            is_ours = self.observed.subsystems.get(nqn, {"owner": AGENT})["owner"] == AGENT
            if not is_ours or self.observed.was_removed("subsystem", nqn):
                continue
            for volume in subsystem.volumes:
                name, facts = volume.name, self.own.get(volume.name)
                if (
                    not facts
                    or name in self.in_flux
                    or name in self.observed.namespaces
                    or self.observed.was_removed("namespace", name)
                ):
                    continue
                if facts["is_busy"] and not is_overdue:
                    continue
                if nqn not in present_nqns and nqn not in ready_nqns:
                    yield Step(
                        "nvmf_create_subsystem",
                        {"nqn": nqn}
                        | {f"{key}_number": text for key, text in subsystem.labels.items()},
                        key_of(volume, "nqn"),
                        subject=nqn,
                    )
                ready_nqns.add(nqn)
                namespace = self._namespace(volume) | {"bdev_name": name}
                del namespace["nqn"]
                if volume.source and not volume.image:
                    namespace["ptpl_file"] = str(
                        reservations_file(self.goal.config.state_dir, namespace["uuid"])
                    )
                news = [f'serve volume "{name}" again']
                yield Step(
                    "nvmf_subsystem_add_ns",
                    {"nqn": nqn, "namespace": namespace},
                    key_of(volume, "uuid"),
                    news,
                    needs={nqn},
                    implied_by=f'add volume "{name}"',
                )
