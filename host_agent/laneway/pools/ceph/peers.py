"""Messages between the agents of the targets that share a pool."""

import threading
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID, uuid4

from pydantic import BaseModel, ValidationError

from laneway.errors import LanewayError
from laneway.pools.ceph.client import Reply
from laneway.pools.ceph.store import RECORDS_NAME, CephStore

PATIENCE_S = 8
OWN_ID = uuid4()


class Request(BaseModel):
    """With nothing to close, it asks a target to serve what the records say now."""

    sender: UUID = OWN_ID
    close: str | None = None  # a volume, which then stays closed until it is released
    force: bool = False
    release: list[str] = []


class Answer(BaseModel):
    is_attached: bool = False
    problem: str = ""


Answerer = Callable[[CephStore, Request], Answer]


def listen(store: CephStore, answerer: Answerer) -> None:
    def attend(text: bytes, reply: Reply) -> None:
        with suppress(LanewayError):
            try:
                request = Request.model_validate_json(text)
                reply({} if request.sender == OWN_ID else answerer(store, request).model_dump())
            except (LanewayError, OSError, ValidationError) as error:
                reply(Answer(problem=str(error)).model_dump())

    def hear(text: bytes, reply: Reply) -> None:
        threading.Thread(target=attend, args=(text, reply), daemon=True).start()

    if not store.client.is_watching():
        store.client.watch(RECORDS_NAME, hear)


def ask(store: CephStore, request: Request) -> list[Answer]:
    """Of the other targets that are up."""
    answers = []
    for text in store.client.notify(RECORDS_NAME, request.model_dump(mode="json"), PATIENCE_S):
        try:
            answers += [Answer.model_validate_json(text or "")] * (text != b"{}")
        except ValidationError:
            answers.append(Answer(problem="it does not answer"))
    return answers
