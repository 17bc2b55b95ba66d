"""Configuration files, as people write and save them."""

import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneway.config import loading
from laneway.daemon import startup
from laneway.state import identity
from laneway.units import parse_rate, parse_size
from support.target import DB, ROOT, TENANTS, laneway, volume

LISTENER = '[[listener]]\naddress = "127.0.0.1:4420"\n'
GOOD = LISTENER + volume() + TENANTS
PAIR = "nqn.2026-12.com.example:pair"
UUID = "6f1c0e6e-5a55-4d7c-9d65-0123456789ab"


def load(folder, content):
    path = folder / "my.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return loading.load(path)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4k", 4096),
        ("1G", 2**30),
        (" 1 GiB ", 2**30),
        ("1\N{NO-BREAK SPACE}gib", 2**30),
        ("1Gi", 2**30),
        ("500MB", 500_000_000),
        ("1.5 MiB", 1_572_864),
        ("512B", 512),
        ("1_048_576", 2**20),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "-1", "1,5G", "1,024", "0.3k", "1e9", "G", "1 GiB/s", "9000P", "True"]
)
def test_what_is_not_a_size(text):
    with pytest.raises(ValueError, match=r"size|whole number"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "bytes_per_s"),
    [
        ("500MiB/s", 500 << 20),
        (" 500 mib / S", 500 << 20),
        ("500MB/s", 500_000_000),
        ("500MBps", 500_000_000),
        ("1G", 2**30),
        ("10Gbit/s", 1_250_000_000),
        ("10 GBIT", 1_250_000_000),
        ("4096", 4096),
    ],
)
def test_rates(text, bytes_per_s):
    assert parse_rate(text) == bytes_per_s


@pytest.mark.parametrize("text", ["10Gb/s", "10Gbps", "500mb/s", "0", "1MiB/min", "2TiB/s", ""])
def test_what_is_not_a_rate(text):
    with pytest.raises(ValueError, match=r"rate|bits or bytes"):
        parse_rate(text)


@pytest.mark.parametrize(
    "variant",
    [
        GOOD.replace("\n", "\r\n"),
        "\ufeff" + GOOD,
        GOOD.replace('"ram"', '"RAM"').replace('"latency"', '" Latency"'),
        GOOD.replace("size =", "Size =").replace("[[volume]]", "[[Volume]]"),
        GOOD.replace('"64MiB"', "67108864"),
        GOOD.replace(":4420", ""),
        GOOD.replace(f'["{DB}"]', f'[{{ nqn = "{DB} " }}]'),
    ],
    ids=range(7),
)
def test_spelling_makes_no_difference(folder, variant):
    assert variant != GOOD
    assert load(folder, variant) == load(folder, GOOD)


def with_volume(*arguments, **keys):
    return LISTENER + volume("first", "null") + volume(*arguments, **keys) + TENANTS


def pair(first=None, **keys):
    return LISTENER + volume("a", nqn=PAIR, nsid=1, **first or {}) + volume("b", **keys) + TENANTS


PORT = '[[port]]\nname = "a"\ndevice = "af_packet:eth1"\n'
OWN = 'addresses = ["192.0.2.1/24"]\n'
LINK = "[[link]]\nhost_port = 1\ntarget_port = 2\n"
MISTAKES = {
    GOOD + 'subnets = ["192.0.2.1/24"]\n': "has host bits set; write 192.0.2.0/24",
    GOOD + 'users = ["no such one"]\n': 'users: there is no account "no such one"',
    GOOD + "users = [-1]\n": "users 1: must be an account's name",
    GOOD + 'local = ["direct"]\n': "local: needs users",
    GOOD + 'local = ["tcp"]\n': "local 1: 'tcp' is not available; use 'direct', 'mediated' or",
    GOOD + "policy = {}\n": 'policy: leaves it only the mediated path; add "mediated"',
    GOOD + 'policy.allow = ["trim"]\n': "policy: allow 1: 'trim' is not available",
    GOOD + "policy.max_iop = 1\n": "did you mean max_iops?",
    GOOD + "policy.max_iops = 0\n": "max_iops: must be greater than or equal to 1",
    GOOD + 'policy.ranges = [{volume = "no"}]\n': 'ranges 1: no volume "no" lists this tenant',
    GOOD + 'policy.ranges = [{volume = "scratch", size = 0}]\n': "size: must not be 0",
    GOOD + 'policy.ranges = [{volume = "scratch", offset = 1}]\n': "must be whole blocks of 512",
    GOOD + 'subnets = ["lan"]\n': "subnets 1: 'lan' is not a subnet",
    GOOD + 'vlans = [7]\n[[tenant]]\nname = "x"\nvlans = [7]\n': 'vlans: 7 is also listed by "etl"',
    GOOD + "vlans = [4095]\n": "vlans 1: must be less",
    GOOD + "dscp = [46]\n" + LINK: "dscp: needs trust_dscp = true in a [[link]]",
    GOOD + 'wire_burst = "1M"\n': "wire_burst: needs wire_rate",
    GOOD + 'wire_rate = "1Gb/s"\n': "wire_rate: '1Gb/s' could be bits or bytes",
    GOOD + "[[p4]]\n": "p4: must be one table",
    GOOD + '[p4]\nadress = "x"\n': "p4: adress: is an unknown key; did you mean address?",
    GOOD + '[p4]\naddress = "grpc://x"\n': "p4: address: 'grpc://x' is not a host and a port",
    GOOD + '[p4]\nca_file = "none.pem"\n': "p4: ca_file: cannot read",
    GOOD + '[p4]\ncert_file = "my.toml"\n': "p4: cert_file and key_file go together",
    GOOD + '[p4]\naddress = "x"\nengine = "b"\n' + PORT: 'p4: engine: there is no port "b"',
    GOOD + '[p4]\nengine = "a"\n' + PORT: "p4: address: is missing",
    GOOD + '[p4]\nengine = "a"\nengine_port = 2\n' + PORT + LINK: "port 2 is also used by p4",
    GOOD + PORT + PORT.replace('"a"', '"b"'): 'port "b": device: is also another',
    GOOD + PORT.replace("af_packet:eth1", "eth1"): 'write "af_xdp:" or "af_packet:" and an',
    GOOD + PORT.replace("eth1", "eth1,qpairs=9"): "device: 'af_packet:eth1,qpairs=9' is not",
    GOOD + PORT + "mtu = 90000\n": 'port "a": mtu: ',
    GOOD + PORT + "vlan = 7\n": "vlan: needs addresses",
    GOOD + PORT + 'addresses = "192.0.2.1"\n': "is not an address with its prefix",
    GOOD + PORT + 'addresses = "224.0.0.1/24"\n': "cannot be a host's address",
    GOOD + PORT + OWN: 'no listener has one; add one with address = "192.0.2.1:4420"',
    GOOD + PORT + OWN + 'gateway = "10.0.0.1"\n': "10.0.0.1 is no neighbour",
    GOOD + PORT + OWN + 'gateway = ["192.0.2.8", "192.0.2.9"]\n': "has two for IPv4",
    GOOD + LINK.replace("1", "0"): "link 1: host_port: must be a number from 1",
    GOOD + PORT + LINK.replace("1", '"a"'): "link 1: mixes a device's port numbers with",
    "colour = 1\n" + GOOD: "colour: is an unknown key; remove it",
    GOOD + "cores = [0]\n": "cores: is a top-level key; move it",
    GOOD.replace('"ram"', '"ram"\nchannels = 2', 1): 'channels: needs backend = "delay"',
    GOOD + "weight = 0\n": 'tenant "etl": weight: must be greater than or equal to 1',
    GOOD + "max_iops = 0.5\n": "max_iops: must be a whole number",
    GOOD + 'max_bandwidth = "1Gb/s"\n': "could be bits or bytes",
    GOOD + "max_io_queues = 0\n": "max_io_queues: must be greater",
    GOOD + 'lane = "fast"\n': "lane: 'fast' is not available; use 'latency' or 'throughput'",
    GOOD + 'Name = "x"\n': "name is given twice",
    GOOD + '[[tenant]]\nname = "db"\n': "name: is used twice",
    GOOD + '[[tenant]]\nname = "x"\nhosts = ["db"]\n': "hosts 1: nqn: 'db' is not a usable NQN",
    GOOD + f'[[tenant]]\nname = "x"\nhosts = [{{nqn="{DB}", psk_file="k"}}]\n': "psk_file: cannot",
    GOOD.replace(":etl", ":db"): f'tenants: host {DB} is in both "db" and "etl"',
    GOOD.replace(
        "[[listener]]", "[listener]"
    ): "listener: must be a list of tables; write [[listener]]",
    GOOD.replace("127.0.0.1", "myhost"): "listener 1: address: 'myhost:4420' is not an address",
    GOOD.replace("4420", "70000"): "port 70000 is out of range",
    GOOD.replace(LISTENER, ""): "listener: is missing; add",
    GOOD.replace(LISTENER, LISTENER * 2): "listener 2: address: 127.0.0.1:4420 overlaps",
    GOOD + "read_only = True\n": "write true and false in lower case",
    GOOD.replace('= "ram"', '=\N{NO-BREAK SPACE}"ram"'): "replace the NO-BREAK SPACE there",
    GOOD.replace('"ram"', "\u201cram\u201d"): "replace the LEFT DOUBLE QUOTATION MARK there",
    GOOD.replace('"ram"', "ram"): "is not valid TOML: Invalid value (at line 6",
    GOOD.encode("utf-16"): "is not UTF-8 text; save it as UTF-8",
    "cores = [9999]\n" + GOOD: "cores: this machine has no CPU 9999",
    "cores = [0, 0]\n" + GOOD: "cores: CPU 0 is listed twice",
    f'run_dir = "/{"x" * 120}"\n' + GOOD: "run_dir: is too long",
    with_volume(szie="1G"): 'volume "scratch": szie: is an unknown key; did you mean size?',
    with_volume(size=None): "size: is missing",
    with_volume(size="lots"): "size: 'lots' is not a size",
    with_volume(size="1MB"): "use 999936",
    with_volume(size=0): "size: 0 bytes is not",
    with_volume(size="1PiB"): "size: ram volumes need more than",
    with_volume(block_size=520): "block_size: must be 512",
    with_volume(read_only="yes"): "read_only: must be true or false",
    with_volume(backend="nfs"): "backend: 'nfs' is not available",
    with_volume(path="x.img"): 'path: needs backend = "file"',
    with_volume(backend="file", path=None): "path: is missing",
    with_volume(backend="file", size=None): "does not exist; set size",
    with_volume(backend="file", path="no/such/x.img"): "path: cannot create a file in",
    with_volume(backend="file", path="."): "neither a file nor a block device",
    with_volume(
        backend="file", path="my.toml", size=None
    ): "not a whole number of blocks; set size to 512",
    with_volume(tenants=["nobody"]): 'tenants: there is no tenant "nobody"',
    with_volume(tenants="db"): "tenants: must be a list",
    with_volume("first"): "name: is also that of",
    with_volume("a:b"): "name: is part of NQNs and URLs",
    with_volume("\x1b[2J"): 'volume "\\x1b[2J": name: must be',
    with_volume(uuid="123"): "uuid: must be 32 hexadecimal digits",
    pair(nqn=PAIR): 'volume "b": nsid: is missing',
    pair(nqn=PAIR, nsid=1): 'nsid: is that of "a"',
    pair(nqn=PAIR, nsid=2, tenants=["db"]): 'tenants: must be those of "a"',
    pair({"serial": "1"}, nqn=PAIR, nsid=2, serial="2"): 'serial: must be that of "a"',
    pair({"uuid": UUID}, uuid=UUID.upper()): 'uuid: is also that of volume "a"',
    pair({"backend": "file"}, backend="file", path="./a.img"): 'path: is also that of volume "a"',
}


@pytest.mark.parametrize(
    ("content", "words"), MISTAKES.items(), ids=[m[:40] for m in MISTAKES.values()]
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(folder, content, words):
    with pytest.raises(loading.ConfigError) as caught:
        startup.check(folder / "my.toml", load(folder, content))
    assert str(caught.value).startswith(f"{folder}/my.toml: ")
    assert words in str(caught.value)


VALUES = [
    "1",
    "-1",
    "1.5",
    "true",
    '""',
    '"x"',
    '"\\u0000"',
    "[]",
    "[1]",
    '[["a"]]',
    "{}",
    "[{}]",
    "2026-12-25",
]


@given(st.data())
def test_no_value_crashes_the_reader(tmp_path_factory, data):
    text = 'run_dir = "r"\ncores = [0]\n' + pair({"uuid": UUID}, backend="file")
    text += 'subnets = ["::/0"]\nvlans = [1]\nwire_rate = 1\n[p4]\naddress = "x"\nengine = "a"\n'
    lines = (text + PORT + LINK).splitlines()
    index = data.draw(st.sampled_from([n for n, line in enumerate(lines) if "=" in line]))
    key = lines[index].split()[0]
    lines[index] = f"{key} = {data.draw(st.sampled_from(VALUES))}"
    try:
        outcome = loading.summary(load(tmp_path_factory.mktemp("config"), "\n".join(lines)))
    except loading.ConfigError as error:
        outcome = [line for line in str(error).splitlines() if "my.toml: " in line]
    assert outcome


def test_default_identifiers_are_a_stored_format(folder):
    (folder / "identity").write_text(UUID + "\n")
    own, (scratch,) = identity.load_identity(folder), load(folder, GOOD).volume
    nqn = identity.nqn_of(scratch, own)
    assert nqn == "nqn.2026-12.io.laneway:6f1c0e6e5a554d7c9d650123456789ab:scratch"
    assert (identity.serial_of(nqn, own), str(identity.first_uuid_of("scratch", own))) == (
        "0d731ea666405833b355",
        "5f1482a3-c55d-5080-b73a-db97a0322478",
    )


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name
)
def test_the_examples_pass_the_check(path, folder):
    if path.name == "secure.toml":
        path = Path(shutil.copy(path, folder))
        preparation = "\n".join(re.findall(r"(?m)^#   (.*)", path.read_text()))
        for line in preparation.splitlines():
            laneway(*line.split()[1:], cwd=folder)
    if path.name == "pool.toml":
        path = Path(shutil.copy(path, folder))
        (folder / "pool").mkdir()
    assert laneway("check", path).stdout.startswith(f"{path}: ok")


def test_a_name_that_the_locale_lacks_is_escaped(folder):
    path = folder / "my.toml"
    path.write_text(GOOD + '[[tenant]]\nname = "Zoë"\n', encoding="utf-8")
    assert "tenant Zo\\xeb:" in laneway("check", path, env={"PYTHONIOENCODING": "ascii"}).stdout
