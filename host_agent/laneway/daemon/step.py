"""One call that brings the target nearer to the desired state."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Step:
    method: str
    params: dict[str, Any]
    where: str  # the key that asks for it
    news: list[str] = field(default_factory=list)  # for people
    implied_by: str = field(default="", kw_only=True)  # news that makes this step's needless
    # Subjects, such as a tenant: it is left out if one that it needs has had a step fail.
    subject: str = ""
    needs: frozenset[str] | set[str] = frozenset()
    may_wait: bool = False  # its failure is no mistake in the file, so the rest may start
    # What is done around the call. It gives the descriptors to send, and may raise OSError.
    around: Callable[[], AbstractContextManager[tuple[int, ...]]] = field(
        default=lambda: nullcontext(()), kw_only=True
    )


def shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(str, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value or "none")


def differences(before: dict[str, Any], after: dict[str, Any]) -> str:
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return ", ".join(
        f"{key} {shown(before.get(key))} to {shown(after.get(key))}" for key in changed
    )
