import sys


class LanewayError(Exception):
    """A failure whose message is all that the user needs to see."""


def printable(text: str) -> str:
    """Escapes what a terminal would obey instead of show."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def log(*lines: str) -> None:
    text = "".join(f"laneway: {printable(line)}\n" for line in lines)
    print(text, end="", file=sys.stderr, flush=True)


class RequestError(LanewayError):
    """A command that is refused, with the HTTP status that says how."""

    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.field = status, field


class ToolFailedError(LanewayError):
    def __init__(self, status: int) -> None:
        super().__init__(f"the load generator ended with status {status}")
        self.explained = status == 1  # it has said why itself
