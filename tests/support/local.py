"""A tenant that the user who runs the tests belongs to."""

import json
import os
from pathlib import Path

import pytest

LOCAL = "nqn.2026-12.com.example:local"
# Loading the filter needs CAP_BPF.
RING_PATHS = ["direct", pytest.param("mediated", marks=pytest.mark.needs("root"))]
LOCAL_PATHS = [*RING_PATHS, "shared"]


def local_tenant(name="local", host=LOCAL, **keys):
    keys = {"name": name, "hosts": [host], "users": [os.getuid()], "local": ["direct"]} | keys
    return "\n[[tenant]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())


def regions(target):
    """The addresses at which the target has each region mapped."""
    maps = Path(f"/proc/{target.child('laneway-target').pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in maps if "laneway-region" in line)
    return [range(int(start, 16), int(end, 16)) for start, end in spans]
