import sys


class LanewayError(Exception):
    """A failure whose message is all that the user needs to see."""


def printable(text: str) -> str:
    """Escapes what a terminal would obey instead of show."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def log(*lines: str) -> None:
    text = "".join(f"laneway: {printable(line)}\n" for line in lines)
    print(text, end="", file=sys.stderr, flush=True)
