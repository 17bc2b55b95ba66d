"""The target's identity, and the identifiers that follow from it.

Hosts drop a disk whose identifiers change, so these derivations are a stored format.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from uuid import UUID, uuid4, uuid5

from laneway.config.schema import Volume
from laneway.errors import LanewayError
from laneway.paths import sync_folder

IDENTITY_FILE_NAME = "identity"


def create_identity(path: Path) -> None:
    """Whole or not at all, and only once if two targets start together."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(uuid4(), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
    sync_folder(path.parent)


def load_identity(state_dir: Path) -> UUID:
    path = state_dir / IDENTITY_FILE_NAME
    try:
        if not path.exists():
            create_identity(path)
        return UUID(path.read_text(encoding="utf-8-sig").strip())
    except OSError as error:
        raise LanewayError(
            f"cannot keep {path}: {error.strerror}; choose another folder"
        ) from error
    except ValueError as error:
        raise LanewayError(
            f"{path} does not hold a UUID; restore it, or delete it to give every volume a new NQN"
        ) from error


def nqn_of(volume: Volume, identity: UUID) -> str:
    return volume.nqn or f"nqn.2026-12.io.laneway:{identity.hex}:{volume.name}"


def serial_of(nqn: str, identity: UUID) -> str:
    return uuid5(identity, f"serial:{nqn}").hex[:20]


def first_uuid_of(name: str, identity: UUID) -> UUID:
    """For the first data that is ever served under that name."""
    return uuid5(identity, f"volume:{name}")
