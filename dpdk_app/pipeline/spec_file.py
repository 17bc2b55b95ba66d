"""Reads a p4c-dpdk `.spec` file, and refuses whatever it does not know."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

MAX_FIELD_BITS = 64

Fields = dict[str, int]  # name to width in bits, in order
Words = list[str]


class SpecError(Exception):
    pass


@dataclass
class Action:
    parameters: Fields
    body: list[Words]


@dataclass
class Table:
    keys: list[str] = field(default_factory=list)
    has_prefix: bool = False  # the last key matches by longest prefix
    actions: dict[str, bool] = field(default_factory=dict)  # name to "an entry may use it"
    default: str = ""
    size: int = 0


@dataclass
class Program:
    structs: dict[str, Fields] = field(default_factory=dict)
    headers: dict[str, Fields] = field(default_factory=dict)
    variable: set[str] = field(default_factory=set)  # structs and headers that are one varbit
    metadata: Fields = field(default_factory=dict)
    meters: dict[str, int] = field(default_factory=dict)  # size
    arrays: dict[str, tuple[int, int]] = field(default_factory=dict)  # size, first value
    actions: dict[str, Action] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    body: list[Words] = field(default_factory=list)


def unsupported(words: Words) -> SpecError:
    return SpecError(f"not supported: {' '.join(words)}")


def block(lines: Iterator[Words]) -> Iterator[Words]:
    for words in lines:
        if words == ["}"]:
            return
        yield words
    raise SpecError("a block has no closing brace")


def parse_struct(program: Program, name: str, members: list[Words]) -> None:
    fields = program.structs[name] = {}
    for words in members:
        width = re.fullmatch(r"(var)?bit<(\d+)>", words[0])
        if not width or int(width[2]) % 8:
            raise unsupported(words)
        if len(members) > 1 if width[1] else int(width[2]) > MAX_FIELD_BITS:
            raise unsupported(words)
        if width[1]:
            program.variable.add(name)
        fields[words[1]] = int(width[2])


def parse_table(lines: Iterator[Words]) -> Table:
    table = Table()
    for words in block(lines):
        match words:
            case ["key", "{"]:
                for key in block(lines):
                    if key[1:] not in (["exact"], ["lpm"]) or table.has_prefix:
                        raise unsupported(key)
                    table.keys.append(key[0])
                    table.has_prefix = key[1] == "lpm"
            case ["actions", "{"]:
                table.actions = {name: "@defaultonly" not in rest for name, *rest in block(lines)}
            case ["default_action", name, "args", "none", *_]:
                table.default = name
            case ["size", size]:
                table.size = int(size, 0)
            case _:
                raise unsupported(words)
    return table


def parse(text: str) -> Program:
    program = Program()
    lines = (words for line in text.splitlines() if (words := line.partition(";")[0].split()))
    for words in lines:
        match words:
            case ["struct", name, "{"]:
                parse_struct(program, name, list(block(lines)))
            case ["header", name, "instanceof", struct]:
                program.headers[name] = program.structs[struct]
                if struct in program.variable:
                    program.variable.add(name)
            case ["metadata", "instanceof", struct]:
                program.metadata = program.structs[struct]
            case ["regarray", name, "size", size, "initval", value]:
                program.arrays[name] = (int(size, 0), int(value, 0))
            case ["metarray", name, "size", size]:
                program.meters[name] = int(size, 0)
            case ["action", name, "args", "none", "{"]:
                program.actions[name] = Action({}, list(block(lines)))
            case ["action", name, "args", "instanceof", struct, "{"]:
                program.actions[name] = Action(program.structs[struct], list(block(lines)))
            case ["table", name, "{"]:
                program.tables[name] = parse_table(lines)
            case ["apply", "{"]:
                program.body = list(block(lines))
            case _:
                raise unsupported(words)
    return program


def source_name(name: str) -> str:
    """Undoes p4c's renaming: a global name's dot becomes "_", and a copy gains a number."""
    return re.sub(r"^_|_\d+(?=(_packets|_bytes)?$)", "", name)
