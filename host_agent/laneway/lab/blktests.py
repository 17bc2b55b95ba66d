"""`laneway-blktests`, the program that blktests calls as its NVME_TARGET_CONTROL.

Each test starts it about eight times, so it does without typer and pydantic.
"""

import argparse
import hashlib
import os
import re
import sys
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NoReturn
from uuid import UUID

from laneway import paths
from laneway.errors import LanewayError, printable
from laneway.rpc import Rpc, RpcError
from laneway.units import parse_size

PROGRAM = "laneway-blktests"
MODEL = "laneway for blktests"  # marks the subsystems that this program may delete
BLOCK_BYTES = 512  # nvme/029 moves 1025 blocks in one command, which must fit in 1 MiB
HOST_ID = "6d1c7a52-3b0e-4f89-a6c4-5e2b9d80f713"
FIXED_VALUES = {
    "trtype": "tcp",
    "blkdev-type": "file",  # for "device", blktests would leave a loop device behind in each test
    "hostid": HOST_ID,
    "hostnqn": f"nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}",
    "subsysnqn": "nqn.2026-12.io.laneway:blktests",
    "subsys-uuid": "b4e0a9d6-71c3-4d25-8f1a-0c6e3a7b5d92",
}
KEY_PARAMETERS = ("dhchap_key", "dhchap_ctrlr_key")


def listeners(rpc: Rpc) -> list[dict[str, str]]:
    subsystems = rpc.call("nvmf_get_subsystems")
    discovery = next(each for each in subsystems if each["subtype"] == "Discovery")
    if not discovery["listen_addresses"]:
        raise LanewayError("the target serves discovery nowhere; give it a [[listener]]")
    return list(discovery["listen_addresses"])


def address_for_host(rpc: Rpc, chosen: str | None) -> dict[str, str]:
    """An address that no listener has may still lead to one: a wildcard, or through NAT."""
    places = listeners(rpc)
    if chosen:
        place = next((each for each in places if each["traddr"] == chosen), places[0])
        return {"traddr": chosen, "trsvid": place["trsvcid"]}
    first = places[0]
    loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}
    return {"traddr": loopback.get(first["traddr"], first["traddr"]), "trsvid": first["trsvcid"]}


def show(options: argparse.Namespace) -> None:
    if options.shown in FIXED_VALUES:
        print(FIXED_VALUES[options.shown])
        return
    with Rpc.find() as rpc:
        print(address_for_host(rpc, options.traddr)[options.shown])


def volume_name(nqn: str) -> str:
    return f"blktests-{hashlib.sha256(os.fsencode(nqn)).hexdigest()[:12]}"


def key_name(nqn: str, parameter: str) -> str:
    return f"{volume_name(nqn)}-{parameter}"


def file_for_target(rpc: Rpc, folder: Path, text: str = "") -> Path:
    try:
        descriptor, path = tempfile.mkstemp(prefix="blktests-", dir=folder.absolute())
    except OSError as error:
        raise LanewayError(f"cannot make a file in {folder}: {error.strerror}") from error
    with os.fdopen(descriptor, "wb") as file:
        file.write(os.fsencode(text))
        os.fchown(descriptor, (rpc.run_dir / paths.RPC_SOCKET_NAME).stat().st_uid, -1)
    return Path(path)


def create_volume(rpc: Rpc, name: str, size_bytes: int, folder: Path | None) -> None:
    common = {"name": name, "block_size": BLOCK_BYTES}
    if folder is None:
        rpc.call("bdev_malloc_create", num_blocks=size_bytes // BLOCK_BYTES, **common)
        return
    path = file_for_target(rpc, folder)
    try:
        rpc.call("bdev_uring_create", filename=str(path), size=size_bytes, **common)
    except LanewayError:
        path.unlink()
        raise


def add_key(rpc: Rpc, name: str, secret: str) -> str:
    path = file_for_target(rpc, rpc.run_dir, secret)
    try:
        rpc.call("keyring_file_add_key", name=name, path=str(path))
    finally:
        path.unlink()
    return name


def create(rpc: Rpc, options: argparse.Namespace) -> None:
    nqn, places = options.subsysnqn, listeners(rpc)
    rpc.call("nvmf_create_subsystem", nqn=nqn, model_number=MODEL)
    create_volume(rpc, volume_name(nqn), options.size, options.folder)
    namespace = {"bdev_name": volume_name(nqn), "uuid": str(options.subsys_uuid)}
    rpc.call("nvmf_subsystem_add_ns", nqn=nqn, namespace=namespace)
    keys = {
        parameter: add_key(rpc, key_name(nqn, parameter), secret)
        for parameter in KEY_PARAMETERS
        if (secret := getattr(options, parameter)) is not None
    }
    rpc.call("nvmf_subsystem_add_host", nqn=nqn, host=options.hostnqn, **keys)
    # Last, because a host that is reconnecting gives up for good if it is refused by name.
    for place in places:
        rpc.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place)


def remove(rpc: Rpc, nqn: str) -> bool:
    """Takes away as much as a setup has made. Says whether the subsystem was there."""
    subsystem = next((each for each in rpc.call("nvmf_get_subsystems") if each["nqn"] == nqn), None)
    if subsystem:
        if subsystem.get("model_number") != MODEL:
            raise LanewayError(f"{nqn} was not made by {PROGRAM}, so it is left alone")
        rpc.call("nvmf_delete_subsystem", nqn=nqn)
    for volume in rpc.call("bdev_get_bdevs"):
        if volume["name"] == volume_name(nqn):
            rpc.call("laneway_bdev_delete", name=volume["name"])
            path = Path(volume["driver_specific"]["laneway"].get("filename") or "")
            if path.name.startswith("blktests-"):
                path.unlink()
    for parameter in KEY_PARAMETERS:
        with suppress(RpcError):
            rpc.call("keyring_file_remove_key", name=key_name(nqn, parameter))
    return subsystem is not None


def set_up(options: argparse.Namespace) -> None:
    with Rpc.find() as rpc:
        remove(rpc, options.subsysnqn)  # a test that fails may not reach its cleanup
        try:
            create(rpc, options)
        except (LanewayError, OSError):
            remove(rpc, options.subsysnqn)
            raise


def clean_up(options: argparse.Namespace) -> None:
    with Rpc.find() as rpc:
        # blktests ignores a failed setup. Without this error, nvme/006 would then pass.
        if not remove(rpc, options.subsysnqn):
            raise LanewayError(
                f"{options.subsysnqn} is not set up; blktests hides the errors of `setup`, "
                "so run that by hand"
            )


def without_keys(message: str) -> str:
    return printable(re.sub(r"DHHC-\S*", "(a key)", message, flags=re.IGNORECASE))


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        super().error(without_keys(message))


def size_of(text: str) -> int:
    try:
        size_bytes = parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not size_bytes or size_bytes % BLOCK_BYTES:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive multiple of {BLOCK_BYTES}")
    return size_bytes


def address_of(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an IP address") from None


def make_parser() -> Parser:
    parser = Parser(prog=PROGRAM, description="Lets blktests set up a running laneway target.")
    for option, kind, variable, default, meaning in [
        ("--traddr", address_of, "LANEWAY_BLKTESTS_TRADDR", None, "where the host connects"),
        ("--size", size_of, "NVME_IMG_SIZE", "1G", "of the namespace"),
        ("--folder", Path, "LANEWAY_BLKTESTS_FOLDER", None, "use a file there, instead of RAM"),
    ]:
        given = os.environ.get(variable) or default
        parser.add_argument(option, type=kind, default=given, help=f"{meaning} (or ${variable})")
    commands = parser.add_subparsers(required=True)

    config = commands.add_parser("config", help="print one setting")
    config.set_defaults(run=show)
    choice = config.add_mutually_exclusive_group(required=True)
    for name in [*FIXED_VALUES, "traddr", "trsvid"]:
        choice.add_argument(f"--show-{name}", dest="shown", action="store_const", const=name)

    setup = commands.add_parser("setup", help="make a subsystem with one namespace and one host")
    setup.set_defaults(run=set_up)
    setup.add_argument("--subsysnqn", default=FIXED_VALUES["subsysnqn"])
    setup.add_argument("--subsys-uuid", type=UUID, default=FIXED_VALUES["subsys-uuid"])
    setup.add_argument("--hostnqn", default=FIXED_VALUES["hostnqn"])
    setup.add_argument("--hostkey", dest="dhchap_key", metavar="KEY")
    setup.add_argument("--ctrkey", "--ctrlkey", dest="dhchap_ctrlr_key", metavar="KEY")

    cleanup = commands.add_parser("cleanup", help="delete it, and drop its connections")
    cleanup.set_defaults(run=clean_up)
    cleanup.add_argument("--subsysnqn", default=FIXED_VALUES["subsysnqn"])
    return parser


def main() -> None:
    options = make_parser().parse_args()
    try:
        options.run(options)
    except (LanewayError, OSError) as error:
        sys.exit(f"{PROGRAM}: {without_keys(str(error))}")


if __name__ == "__main__":
    main()
