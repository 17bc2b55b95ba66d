"""Reads the JSON that SPDK's save_config writes."""

import json
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError


class Call(BaseModel):
    method: str
    params: dict[str, Any] | None = None


class Section(BaseModel):
    subsystem: str
    config: list[Call | list[Call]] | None = None


class Document(BaseModel):
    subsystems: list[Section]


class PlacedCall(NamedTuple):
    where: str
    method: str
    params: dict[str, Any]


def parse(text: str) -> list[PlacedCall]:
    """Raises ValueError, with words for people."""
    try:
        document = Document.model_validate(json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:4]))
        raise ValueError(
            f"is not as SPDK's save_config writes it: {place}: {first['msg']}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    calls = []
    for section in document.subsystems:
        batches = (each if isinstance(each, list) else [each] for each in section.config or [])
        for number, call in enumerate((call for batch in batches for call in batch), start=1):
            where = f"{section.subsystem} call {number}, {call.method}"
            calls.append(PlacedCall(where, call.method, call.params or {}))
    return calls
