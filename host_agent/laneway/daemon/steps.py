"""Changes to a running target, made all or not at all."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from laneway.config.loading import ConfigError
from laneway.rpc import RpcError

Action = Callable[[], object]


@dataclass(frozen=True)
class Step:
    """One that can fail must have `undo`, and come before all that cannot be undone."""

    do: Action
    undo: Action | None = None
    text: str = ""  # for people, unless it is only part of another step's change
    where: str = ""  # the key that asks for it
    remedies: dict[int, str] | None = None  # by the error's code


def take(path: Path, steps: Iterable[Step]) -> None:
    with ExitStack() as undoing:
        for step in steps:
            try:
                step.do()
            except RpcError as error:
                remedy = (step.remedies or {}).get(error.code, "")
                raise ConfigError(path, [(step.where, f"{error}{remedy}")]) from error
            if step.undo:
                undoing.callback(step.undo)
        undoing.pop_all()
