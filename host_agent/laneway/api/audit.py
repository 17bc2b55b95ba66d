"""state_dir/audit.log: a line of JSON as each change begins, and another as it ends."""

import json
import logging
import os
import secrets
from datetime import UTC, datetime
from functools import partial
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from laneway.config import keys
from laneway.errors import log

FILE_NAME = "audit.log"
FORMAT_VERSION = 1
FILE_BYTES, OLD_FILE_COUNT = 16 << 20, 15
MAX_BODY_CHARACTERS = 2000


class PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=partial(os.open, mode=0o600))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not keep anyone from deleting something."""
        log(f"cannot write {self.baseFilename}: {record.getMessage()}")


def without_keys(value: object) -> object:
    if isinstance(value, list):
        return list(map(without_keys, value))
    if isinstance(value, dict):
        return {
            key: "(hidden)" if each and key.lower().endswith(("key", "psk")) else without_keys(each)
            for key, each in value.items()
        }
    return value


class Audit:
    def __init__(self, state_dir: Path) -> None:
        self.file = PrivateLog(
            state_dir / FILE_NAME, maxBytes=FILE_BYTES, backupCount=OLD_FILE_COUNT, delay=True
        )

    def _write(self, call_id: str, **facts: object) -> None:
        line = {
            "version": FORMAT_VERSION,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "id": call_id,
        }
        self.file.handle(logging.makeLogRecord({"msg": json.dumps(line | facts)}))

    def begin(self, body: bytes, **facts: object) -> str:
        """Returns the call's identifier."""
        try:
            order = without_keys(json.loads(body)) if body else None
            if len(text := json.dumps(order)) > MAX_BODY_CHARACTERS or keys.INLINE_KEY.search(text):
                order = keys.INLINE_KEY.split(text)[0][:MAX_BODY_CHARACTERS] + "..."
        except (ValueError, RecursionError):
            order = "(not JSON)"
        self._write(call_id := secrets.token_hex(6), **facts, body=order)
        return call_id

    def end(self, call_id: str, status: int) -> None:
        self._write(call_id, status=status)
