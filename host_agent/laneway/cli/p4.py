"""The `laneway p4` commands."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from laneway.config import loading
from laneway.config.schema import P4
from laneway.errors import LanewayError
from laneway.rpc import Rpc

app = typer.Typer(help="Load and inspect the P4 pipeline.", no_args_is_help=True)

DeviceAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="The P4Runtime server.")
]
DeviceId = Annotated[int | None, typer.Option(help="Default: 0, as BMv2's is.")]
Tls = Annotated[bool, typer.Option("--tls", help="Use TLS, trusting the usual authorities.")]
CaFile = Annotated[Path | None, typer.Option(help="Use TLS, trusting this PEM authority.")]
CertFile = Annotated[Path | None, typer.Option(help="Our PEM certificate, for mutual TLS.")]
KeyFile = Annotated[Path | None, typer.Option(help="Its private key.")]


def overridden(settings: P4, **options: object) -> P4:
    given = {key: value for key, value in options.items() if value is not None}
    try:
        return P4.model_validate(settings.model_dump(exclude_none=True) | given)
    except ValidationError as error:
        first = error.errors()[0]
        hint = "".join(f"--{key}".replace("_", "-") for key in first["loc"])
        raise typer.BadParameter(loading.explain(first), param_hint=hint or None) from None


@app.command()
def load(
    config_file: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="The file whose [p4] names the device.")
    ],
    address: DeviceAddress = None,
    device_id: DeviceId = None,
    p4info: Annotated[Path | None, typer.Option(help="A vendor build's P4Info, as text.")] = None,
    binary: Annotated[Path | None, typer.Option(help="That build. Default: BMv2's.")] = None,
    election_id: Annotated[int | None, typer.Option(help="To outbid another controller.")] = None,
    tls: Tls = False,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
) -> None:
    """Put the program and a configuration's entries on a device. Options override its [p4]."""
    from laneway.p4.load import load as load_device

    loaded = loading.load(config_file, to_serve=False)
    settings = overridden(
        loaded.p4,
        address=address,
        device_id=device_id,
        p4info=p4info,
        binary=binary,
        election_id=election_id,
        tls=tls or None,
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
    )
    if not settings.address:
        raise typer.BadParameter("is missing, as is address in [p4]", param_hint="--address")
    print("\n".join(asyncio.run(load_device(loaded.model_copy(update={"p4": settings})))))


@app.command()
def switch(
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="The P4Runtime server.")],
    ports: Annotated[
        list[int], typer.Option("--port", min=0, max=510, help="A port to join. Repeat it.")
    ],
    device_id: DeviceId = None,
    election_id: Annotated[int | None, typer.Option(help="To outbid another controller.")] = None,
    tls: Tls = False,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
) -> None:
    """Make BMv2 a learning switch that several targets can share."""
    from laneway.p4.load import load_switch

    settings = overridden(
        P4(),
        address=address,
        device_id=device_id,
        election_id=election_id,
        tls=tls or None,
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
    )
    print(asyncio.run(load_switch(settings, sorted(set(ports)))))


@app.command()
def show(
    config_file: Annotated[
        Path | None,
        typer.Argument(metavar="[CONFIG]", help="The file whose [p4] names the device."),
    ] = None,
    address: DeviceAddress = None,
    device_id: DeviceId = None,
    tls: Tls = False,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON list.")] = False,
) -> None:
    """Print tables, meters and counters: a device's, or else all those of the local target."""
    from laneway.p4 import show as showing

    loaded = loading.load(config_file, to_serve=False) if config_file else None
    settings = overridden(
        loaded.p4 if loaded else P4(),
        address=address,
        device_id=device_id,
        tls=tls or None,
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
    )
    if settings.address:
        reports = [asyncio.run(showing.gather_device(settings))]
    else:
        with Rpc(loaded.run_dir) if loaded else Rpc.find() as rpc:
            reports = asyncio.run(showing.gather_target(rpc))
    if as_json:
        print(json.dumps(reports, indent=2))
    for report in reports:
        if "error" in report:
            raise LanewayError(report["error"])
        if not as_json:
            showing.show(report)
