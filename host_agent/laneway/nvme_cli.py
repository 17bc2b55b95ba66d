"""The command with which Linux connects to a volume."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from uuid import NAMESPACE_URL, uuid5

OWN_NQN_PREFIX = "nqn.2014-08.org.nvmexpress:uuid:"  # of the NQN that a machine makes for itself
SECRET_OPTIONS = {
    "dhchap_key_file": ("--dhchap-secret", "HOST_KEY"),
    "dhchap_ctrl_key_file": ("--dhchap-ctrl-secret", "CTRL_KEY"),
}
KeyFiles = Mapping[str, Path | str | None]  # by a host's key. With None, a variable holds the key


def host_id_of(nqn: str) -> str:
    """Linux takes only one identifier for each NQN, and only one NQN for each identifier."""
    derived = uuid5(NAMESPACE_URL, nqn)
    if nqn.startswith(OWN_NQN_PREFIX):
        return f'"$(cat /etc/nvme/hostid 2>/dev/null || echo {derived})"'
    return str(derived)


def connect_line(
    host: str, port: int, nqn: str, host_nqn: str | None, key_files: KeyFiles, tls: bool = False
) -> str:
    words = ["nvme", "connect", "-t", "tcp", "-a", host, "-s", str(port), "-n", nqn]
    parts = [shlex.join(words)]
    if host_nqn:
        parts += ["-q", shlex.quote(host_nqn), "-I", host_id_of(host_nqn)]
    parts += ["--reconnect-delay", "1"]  # instead of 10 s, for which every restart would stall it
    for key, (option, variable) in SECRET_OPTIONS.items():
        if key in key_files:
            path = key_files[key]
            parts += [option, f'"$(cat {shlex.quote(str(path))})"' if path else f'"${variable}"']
    return " ".join(parts + ["--tls"] * (tls or "psk_file" in key_files))
