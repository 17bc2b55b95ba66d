"""What `laneway serve` tells its agent, a line at a time: the file as it was checked."""

import json
import sys
import threading
from pathlib import Path
from uuid import UUID

from laneway.config.schema import Config

READY = "configured"


def write(path: Path, config: Config, target_identity: UUID) -> str:
    settings = config.model_dump(mode="json", exclude_none=True)
    return json.dumps({"path": str(path), "config": settings, "identity": str(target_identity)})


class Orders:
    """The agent's side. The next line comes only once the last has been acknowledged."""

    def __init__(self) -> None:
        given = json.loads(sys.stdin.readline())
        self.path, self.identity = Path(given["path"]), UUID(given["identity"])
        self.config = Config.model_validate(given["config"])
        self.lock = threading.Lock()  # so that no right is granted after a reload has ended it

    def acknowledge(self) -> None:
        print(json.dumps(READY), flush=True)

    def refuse(self, reason: str) -> None:
        print(json.dumps(reason), flush=True)

    def follow(self) -> bool:
        """Waits for a reload, and takes up its configuration. False when `serve` has ended."""
        if line := sys.stdin.readline():
            with self.lock:
                self.config = Config.model_validate(json.loads(line)["config"])
            self.acknowledge()
        return bool(line)
