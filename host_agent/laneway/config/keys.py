"""Key files: what can be wrong with one, and its name in the target's keyring."""

import base64
import os
import re
import secrets
import stat
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from laneway.paths import sync_folder

MAX_FILE_BYTES = 512
BLANKS = " \t\r\n"
OWN_PREFIX = "file:"  # of the keys that a configuration file put in the keyring


class KeyFormat(NamedTuple):
    prefix: str
    maker: str
    secret_lengths: tuple[int, ...]


DHCHAP = KeyFormat("DHHC-1", "nvme gen-dhchap-key", (32, 48, 64))
PSK = KeyFormat("NVMeTLSkey-1", "nvme gen-tls-key", (32, 48))
FORMATS = {"dhchap_key_file": DHCHAP, "dhchap_ctrl_key_file": DHCHAP, "psk_file": PSK}
RPC_PARAMETERS = {
    "dhchap_key_file": "dhchap_key",
    "dhchap_ctrl_key_file": "dhchap_ctrlr_key",
    "psk_file": "psk",
}
INLINE_KEY = re.compile(f"({DHCHAP.prefix}|{PSK.prefix}):", re.IGNORECASE)
INLINE_REMEDY = "a key must not be written here; put it in a file, and name that"


def is_whole(text: str, form: KeyFormat) -> bool:
    match = re.fullmatch(f"[^:]+:0([0-3]):([^:]+):[{BLANKS}]*", text)
    if not match:
        return False
    try:
        raw = base64.b64decode(match[2], validate=True)
    except ValueError:
        return False
    secret, transform = raw[:-4], int(match[1])
    fits = form is DHCHAP or not transform or len(secret) == 16 + 16 * transform
    whole = zlib.crc32(secret) == int.from_bytes(raw[-4:], "little")
    return len(secret) in form.secret_lengths and fits and whole


def fault_of(path: Path, form: KeyFormat) -> str | None:
    """As the target will judge it. No part of the file is quoted."""
    try:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > MAX_FILE_BYTES:
            return f"{path} is not a key file, which is one short line"
        text = path.read_text(encoding="utf-8-sig", errors="replace").lstrip(BLANKS)
    except OSError as error:
        remedy = f"make a key there with `laneway key create` or `{form.maker}`"
        return f"cannot read {path}: {error.strerror}; {remedy}"
    if not text.lower().startswith(f"{form.prefix.lower()}:"):
        return f'{path} has no key that starts "{form.prefix}:", as UTF-8; use `{form.maker}`'
    if not is_whole(text, form):
        return f"the key in {path} is damaged, or not alone there; copy it again"
    if facts.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        return f"{path} is open to other users; run chmod 600 on it"
    return None


def retiring_path(path: Path) -> Path:
    """Where the key before the present one is kept, for as long as both are to work."""
    return path.with_name(f"{path.name}.retiring")


def retiring_of(path: Path) -> Path | None:
    return retiring_path(path) if os.path.lexists(retiring_path(path)) else None


def generate(form: KeyFormat) -> str:
    secret = secrets.token_bytes(32)
    body = base64.b64encode(secret + zlib.crc32(secret).to_bytes(4, "little")).decode()
    return f"{form.prefix}:{1 if form is PSK else 0:02}:{body}:"


def write(path: Path, text: str) -> None:
    """Whole or not at all, and never open to others. It has no newline, which SPDK would refuse."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        print(text.strip(), end="", file=draft, flush=True)
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
    sync_folder(path.parent)


def name_of(path: Path) -> str:
    """It changes when the file does, so that a reload takes up a new key."""
    stamp = "missing"
    with suppress(OSError):
        stamp = str(path.stat().st_ctime_ns)
    return f"{OWN_PREFIX}{path}:{stamp}"


def path_of(name: str) -> str:
    return name.removeprefix(OWN_PREFIX).rpartition(":")[0]


def file_name(nqn: str, use: str, infix: str = "") -> str:
    """What `laneway key create` calls a host's key."""
    suffixes = {"dhchap_key_file": ".key", "dhchap_ctrl_key_file": "-ctrl.key", "psk_file": ".psk"}
    return re.sub(r"[^\w.-]", "_", nqn, flags=re.ASCII) + infix + suffixes[use]
