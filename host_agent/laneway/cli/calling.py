"""What the commands that call the API share: their options, their output, and a progress bar."""

import functools
import inspect
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from laneway.api.client import Client, route
from laneway.errors import LanewayError, printable
from laneway.units import format_size

Facts = dict[str, Any]
QUIET_S, PROGRESS_INTERVAL_S = 0.5, 0.25
SHARED_OPTIONS: dict[str, tuple[Any, object]] = {
    "as_json": (Annotated[bool, typer.Option("--json", help="Print the API's answer.")], False),
    "api": (
        Annotated[
            str | None,
            typer.Option(
                metavar="URL", envvar="LANEWAY_API", help="Default: this machine's target."
            ),
        ],
        None,
    ),
    "token_file": (
        Annotated[Path | None, typer.Option(help="Holds the token. Default: $LANEWAY_TOKEN.")],
        None,
    ),
    "ca_file": (
        Annotated[
            Path | None,
            typer.Option(envvar="LANEWAY_CA_FILE", help="The authority to trust for the API."),
        ],
        None,
    ),
}
Limit = Annotated[str | None, typer.Option(help='A number, or "none".')]
Rate = Annotated[str | None, typer.Option(metavar="RATE", help='Like 100MiB/s, or "none".')]


class Session(Client):
    as_json = False

    def tell(self, answer: object, lines: Iterable[str]) -> None:
        print(json.dumps(answer, indent=2) if self.as_json else "\n".join(map(printable, lines)))

    def tabulate(
        self, answer: list[Facts], titles: str, row: Callable[[Facts], Iterable[object]]
    ) -> None:
        """In plain columns, so that no name is ever broken."""
        rows = [titles.split(), *([printable(str(cell)) for cell in row(each)] for each in answer)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        self.tell(answer, ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows))

    def call_with_progress(self, volume: str, path: str, body: object = None) -> Any:
        """For a call that may copy. Ctrl-C cancels the copy, which would otherwise go on."""
        answer: Future[Any] = Future()

        def ask() -> None:
            try:
                answer.set_result(self.call("POST", path, body))
            except (LanewayError, OSError) as error:
                answer.set_exception(error)

        (thread := threading.Thread(target=ask, daemon=True)).start()
        watcher = Client(self.url, self.token, self.ca_file, self.run_dir)
        try:
            thread.join(QUIET_S if sys.stderr.isatty() else None)
            if thread.is_alive():
                show_progress(watcher, volume, thread)
        except KeyboardInterrupt:
            with suppress(LanewayError):
                watcher.call("DELETE", route("jobs", volume))
        return answer.result()


def show_progress(client: Client, volume: str, call: threading.Thread) -> None:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        while call.is_alive():
            with suppress(LanewayError):
                for job in client.call("GET", route("jobs")):
                    if job["volume"] == volume and job["copied_bytes"]:
                        bar.update(
                            task,
                            completed=job["copied_bytes"],
                            total=job["copied_bytes"] + job["left_bytes"],
                        )
            call.join(PROGRESS_INTERVAL_S)


def command(app: typer.Typer, name: str) -> Callable[[Callable[..., None]], None]:
    """The function's first parameter is a Session, which the shared options describe."""

    def register(function: Callable[..., None]) -> None:
        @functools.wraps(function)
        def run(
            as_json: bool,
            api: str | None,
            token_file: Path | None,
            ca_file: Path | None,
            **own: object,
        ) -> None:
            token = (
                token_file.read_text("utf-8-sig", "replace")
                if token_file
                else os.environ.get("LANEWAY_TOKEN", "")
            )
            session = Session(api, token.strip(), ca_file)
            session.as_json = as_json
            function(session, **own)

        kind = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            *list(inspect.signature(function).parameters.values())[1:],
            *(
                inspect.Parameter(key, kind, annotation=hint, default=default)
                for key, (hint, default) in SHARED_OPTIONS.items()
            ),
        ]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name)(run)

    return register


def given(**options: object) -> Facts:
    """For a request's body: those that the user gave."""
    return {key: value for key, value in options.items() if value is not None}


def limits(**options: str | None) -> Facts:
    """The same, where "none" lifts a limit."""
    texts = {key: text.strip() for key, text in options.items() if text is not None}
    return {
        key: None if text.lower() == "none" else int(text) if text.isdecimal() else text
        for key, text in texts.items()
    }


def size_or_dash(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else format_size(size_bytes)


def caps_of(facts: Facts) -> str:
    caps = [f"{facts['max_iops']:,} IOPS"] if facts["max_iops"] else []
    caps += [f"{format_size(facts['max_bandwidth'])}/s"] if facts["max_bandwidth"] else []
    return ", ".join(caps) or "none"


def fields(**values: object) -> list[str]:
    width = max(map(len, values)) + 1
    return [f"{key + ':':{width}} {value}" for key, value in values.items() if value]
