"""Key files, and tenants that have them. It shares no code with the product."""

import base64
import hashlib
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

from support.target import volume

DHCHAP, PSK = "DHHC-1", "NVMeTLSkey-1"
HASHES = {1: "sha256", 2: "sha384", 3: "sha512"}
GROUPS = ["null", "ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192"]


def key_text(prefix, secret, transform):
    body = base64.b64encode(secret + zlib.crc32(secret).to_bytes(4, "little")).decode()
    return f"{prefix}:{transform:02}:{body}:"


def write_private(path, data):
    path.touch(0o600)
    path.write_bytes(data)
    return path


@dataclass(frozen=True)
class Key:
    path: Path
    text: str
    secret: bytes
    transform: int


def make_key(path, prefix=DHCHAP, transform=1, secret=None):
    """The same name gives the same key. SPDK would refuse a newline after it."""
    length = 16 + 16 * (transform or 1)
    secret = secret or hashlib.shake_128(path.name.encode()).digest(length)
    text = key_text(prefix, secret, transform)
    return Key(write_private(path, text.encode()), text, secret, transform)


@dataclass(frozen=True)
class Host:
    """The one host of the tenant `name`."""

    name: str
    dhchap: Key | None = None
    ctrl: Key | None = None
    psk: Key | None = None

    @property
    def nqn(self):
        return f"nqn.2026-12.com.example:{self.name}"

    @property
    def files(self):
        keys = {"dhchap_key": self.dhchap, "dhchap_ctrl_key": self.ctrl, "psk": self.psk}
        return {f"{use}_file": str(key.path) for use, key in keys.items() if key}

    @property
    def options(self):
        """For `laneway perf` and `laneway cp`."""
        flags = (f"--{use.replace('_', '-')}={path}" for use, path in self.files.items())
        return ["--hostnqn", self.nqn, *flags]

    @property
    def table(self):
        lines = (f"{use} = {json.dumps(path)}\n" for use, path in self.files.items())
        head = f'\n[[tenant]]\nname = "{self.name}"\n[[tenant.hosts]]\nnqn = "{self.nqn}"\n'
        return head + "".join(lines)


def make_host(folder, name, *uses, transform=1, seed=""):
    """Each use is "dhchap", "ctrl" or "psk"."""
    paths = {use: folder / f"{name}{seed}.{use}" for use in uses}
    keys = {u: make_key(p, PSK if u == "psk" else DHCHAP, transform) for u, p in paths.items()}
    return Host(name, **keys)


def tables_for(*hosts, **volume_keys):
    """A volume for these hosts, and for the two usual ones that have no keys."""
    names = ["db", "etl", *(host.name for host in hosts)]
    return volume(tenants=names, **volume_keys) + "".join(host.table for host in hosts)


def allow_only(target, hash_number, group):
    target.call("nvmf_set_config", dhchap_digests=[HASHES[hash_number]], dhchap_dhgroups=[group])


def refusal_causes(target):
    return {each["cause"] for each in target.call("laneway_get_status")["refused_connects"]}
