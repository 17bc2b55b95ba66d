"""What volumes' paths lead to. Another program looks, so a disk that hangs holds up nothing."""

import json
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from laneway import paths


class Found(BaseModel):
    path: Path
    errno: int = 0
    backing: str = ""  # a lasting name for the data
    size_bytes: int = 0
    allocated_bytes: int = 0
    block_size: int = 512
    is_device: bool = False
    # For a file that is missing, these are of its folder.
    writable: bool = False
    filesystem: int | None = None
    free_bytes: int | None = None


class Prober:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.unanswered: set[Path] = set()  # none is asked about again, so stuck threads stay few
        self.answers: dict[Path, Found] = {}

    def _ask(self, program: Path, asked: list[Path], create: bool) -> None:
        questions = json.dumps([{"path": str(path), "create": create} for path in asked]).encode()
        pipe = subprocess.PIPE
        left = set(asked)
        try:
            with subprocess.Popen(
                [program], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            ) as process:
                assert process.stdin
                with process.stdin:
                    process.stdin.write(questions)
                for found in map(Found.model_validate_json, process.stdout or ()):
                    with self.changed:
                        self.answers[found.path] = found
                        self.unanswered.discard(found.path)
                        left.discard(found.path)
                        self.changed.notify_all()
        finally:
            with self.changed:
                self.unanswered -= left
                self.changed.notify_all()

    def look(
        self, wanted: Iterable[Path], patience_s: float, create: bool = False
    ) -> dict[Path, Found]:
        """Leaves out those that do not answer. With `create`, a missing file is made, empty."""
        wanted = set(wanted)
        with self.changed:
            if asked := wanted - self.unanswered:
                program = paths.program("laneway-probe")
                self.unanswered |= asked
                for path in asked:
                    self.answers.pop(path, None)
                threading.Thread(
                    target=self._ask, args=(program, list(asked), create), daemon=True
                ).start()
            # Patience is for each answer, as a thousand take longer than one.
            while asked & self.unanswered and self.changed.wait(patience_s):
                pass
            return {
                path: self.answers[path]
                for path in wanted - self.unanswered
                if path in self.answers
            }
