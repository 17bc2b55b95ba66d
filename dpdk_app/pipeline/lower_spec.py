"""Lower a p4c-dpdk `.spec` file to C for pipeline.h: one statement for each instruction.

It knows the `.spec` language and nothing of what a program does, and it refuses whatever it
does not know. Usage: lower_spec.py PROGRAM.spec OUTPUT.c
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ARITHMETIC = {"add": "+", "sub": "-", "and": "&", "or": "|", "xor": "^"}
COMPARISONS = {"jmpeq": "==", "jmpneq": "!=", "jmplt": "<", "jmpgt": ">"}
MAX_FIELD_BITS = 64
MAX_VALUES = 8  # P4_MAX_VALUES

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
    actions: dict[str, bool] = field(default_factory=dict)  # name to "an entry may use it"
    default: str = ""
    size: int = 0


@dataclass
class Program:
    structs: dict[str, Fields] = field(default_factory=dict)
    headers: dict[str, Fields] = field(default_factory=dict)
    metadata: Fields = field(default_factory=dict)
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


def parse_struct(lines: Iterator[Words]) -> Fields:
    fields: Fields = {}
    for words in block(lines):
        width = re.fullmatch(r"bit<(\d+)>", words[0])
        if not width or int(width[1]) % 8 or int(width[1]) > MAX_FIELD_BITS:
            raise unsupported(words)
        fields[words[1]] = int(width[1])
    return fields


def parse_table(lines: Iterator[Words]) -> Table:
    table = Table()
    for words in block(lines):
        match words:
            case ["key", "{"]:
                for key in block(lines):
                    if key[1:] != ["exact"]:
                        raise unsupported(key)
                    table.keys.append(key[0])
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
                program.structs[name] = parse_struct(lines)
            case ["header", name, "instanceof", struct]:
                program.headers[name] = program.structs[struct]
            case ["metadata", "instanceof", struct]:
                program.metadata = program.structs[struct]
            case ["regarray", name, "size", size, "initval", value]:
                # Like DPDK, round up to a power of two and wrap the index.
                program.arrays[name] = (1 << (int(size, 0) - 1).bit_length(), int(value, 0))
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


def header_bytes(fields: Fields) -> int:
    return sum(fields.values()) // 8


def placed(fields: Fields) -> Iterator[tuple[str, int, int]]:
    """Each field's name, offset and length in bytes."""
    offset = 0
    for name, bits in fields.items():
        yield name, offset, bits // 8
        offset += bits // 8


@dataclass
class Scope:
    """Lowers the main body, or one inlined use of an action. Fields become local variables."""

    program: Program
    label_prefix: str = "L"
    parameters: Fields | None = None
    tables_applied: int = 0
    emitted: list[str] = field(default_factory=list)

    def bits(self, operand: str) -> int:
        match operand.split("."):
            case ["m", name]:
                return self.program.metadata[name]
            case ["h", header, name]:
                return self.program.headers[header][name]
        raise unsupported([operand])

    def value(self, operand: str) -> str:
        if operand[0].isdigit():
            return f"UINT64_C({int(operand, 0):#x})"
        if operand.startswith("t.") and self.parameters:
            return f"entry->arguments[{list(self.parameters).index(operand[2:])}]"
        self.bits(operand)
        return operand.replace(".", "__")

    def assign(self, operand: str, expression: str) -> str:
        mask = (1 << self.bits(operand)) - 1
        return f"{self.value(operand)} = ({expression}) & UINT64_C({mask:#x});"

    def valid(self, operand: str) -> str:
        if operand.removeprefix("h.") not in self.program.headers:
            raise unsupported([operand])
        return f"valid__{operand[2:]}"

    def cell(self, array: str, index: str) -> str:
        size = self.program.arrays[array][0]
        position = list(self.program.arrays).index(array)
        return f"pipeline->arrays[{position}][{self.value(index)} & {size - 1:#x}]"

    def goto(self, label: str) -> str:
        return f"goto {self.label_prefix}_{label};"

    def extract(self, header: str) -> str:
        fields = self.program.headers[header[2:]]
        loads = " ".join(
            f"{self.value(f'{header}.{name}')} = p4_load(next + {offset}, {length});"
            for name, offset, length in placed(fields)
        )
        return (
            f"if (end - next < {header_bytes(fields)}) {{ return P4_DROP; }} {loads} "
            f"next += {header_bytes(fields)}; {self.valid(header)} = true;"
        )

    def transmit(self, port: str) -> str:
        """Writes the emitted headers backwards from the payload, which therefore never moves."""
        statements = []
        for header in reversed(self.emitted):
            fields = self.program.headers[header[2:]]
            stores = " ".join(
                f"p4_store(next + {offset}, {length}, {self.value(f'{header}.{name}')});"
                for name, offset, length in placed(fields)
            )
            statements.append(
                f"if ({self.valid(header)}) {{ next -= {header_bytes(fields)}; {stores} }}"
            )
        self.emitted = []
        statements.append(f"*frame = (struct p4_frame){{next, end}}; return {self.value(port)};")
        return "\n    ".join(statements)

    def apply_table(self, name: str) -> str:
        table = self.program.tables[name]
        self.tables_applied += 1
        key = ", ".join(self.value(operand) for operand in table.keys)
        position = list(self.program.tables).index(name)
        lines = [
            f"entry = p4_lookup(&pipeline->tables[{position}], "
            f"(uint64_t[P4_KEY_WORDS({len(table.keys)})]){{{key}}}, {len(table.keys)});",
            "hit = entry != NULL;",
            f"switch (hit ? entry->action : {list(table.actions).index(table.default)}) {{",
        ]
        for number, action_name in enumerate(table.actions):
            action = self.program.actions[action_name]
            inner = Scope(self.program, f"A{self.tables_applied}_{number}", action.parameters)
            lines += [f"case {number}:", *inner.lower(action.body)]
        return "\n    ".join([*lines, "}"])

    def control(self, words: Words) -> str | None:
        match words:
            case ["jmp", label]:
                return self.goto(label)
            case ["jmpv" | "jmpnv" as kind, label, header]:
                return f"if ({'!' * (kind == 'jmpnv')}{self.valid(header)}) {self.goto(label)}"
            case ["jmph" | "jmpnh" as kind, label]:
                return f"if ({'!' * (kind == 'jmpnh')}hit) {self.goto(label)}"
            case [kind, label, left, right] if kind in COMPARISONS:
                test = f"{self.value(left)} {COMPARISONS[kind]} {self.value(right)}"
                return f"if ({test}) {self.goto(label)}"
            case ["table", name] if self.parameters is None:
                return self.apply_table(name)
            case ["return"] if self.parameters is not None:
                return "break;"
        return None

    def computation(self, words: Words) -> str | None:
        match words:
            case ["mov", into, source]:
                return self.assign(into, self.value(source))
            case [kind, into, source] if kind in ARITHMETIC:
                return self.assign(
                    into, f"{self.value(into)} {ARITHMETIC[kind]} {self.value(source)}"
                )
            case ["shl" | "shr" as kind, into, source]:
                return self.assign(into, f"p4_{kind}({self.value(into)}, {self.value(source)})")
            case ["regrd", into, array, index]:
                return self.assign(into, self.cell(array, index))
            case ["regwr", array, index, source]:
                return f"{self.cell(array, index)} = {self.value(source)};"
            case ["regadd", array, index, source]:
                return f"{self.cell(array, index)} += {self.value(source)};"
        return None

    def packet(self, words: Words) -> str | None:
        match words:
            case ["rx", into]:
                return self.assign(into, "input_port")
            case ["extract", header]:
                return self.extract(header)
            case ["validate" | "invalidate" as kind, header]:
                return f"{self.valid(header)} = {'true' if kind == 'validate' else 'false'};"
            case ["emit", header]:
                self.emitted.append(header)
                return ";"
            case ["tx", port]:
                return self.transmit(port)
            case ["drop"]:
                return "return P4_DROP;"
        return None

    def lower(self, body: list[Words]) -> list[str]:
        statements = []
        for line in body:
            if self.emitted and line[0] not in ("emit", "tx"):
                raise SpecError(f"only emit or tx may follow emit: {' '.join(line)}")
            label, words = "", line
            if line[1:2] == [":"]:
                label, words = f"{self.label_prefix}_{line[0]}: ", line[2:]
            statement = self.control(words) or self.computation(words) or self.packet(words)
            if statement is None:
                raise unsupported(words)
            statements.append(label + statement)
        return statements


def source_name(name: str) -> str:
    """Undoes p4c's renaming: a global name's dot becomes "_", and a copy gains a number."""
    return re.sub(r"^_|_\d+$", "", name)


def describe_fields(fields: Fields) -> str:
    if len(fields) > MAX_VALUES:
        raise SpecError(f"more than {MAX_VALUES} keys or parameters: {', '.join(fields)}")
    items = ", ".join(f'{{"{name}", {bits}}}' for name, bits in fields.items())
    return f"{{{len(fields)}, {{{items or '{0}'}}}}}"


def describe(program: Program) -> list[str]:
    """The names and shapes that a control plane needs."""
    lines = ["static const struct p4_table_info tables[] = {"]
    for name, table in program.tables.items():
        keys = describe_fields({key: Scope(program).bits(key) for key in table.keys})
        actions = ", ".join(
            f'{{"{source_name(action)}", {int(usable)}, '
            f"{describe_fields(program.actions[action].parameters)}}}"
            for action, usable in table.actions.items()
        )
        lines.append(
            f'    {{"{source_name(name)}", {table.size}, {keys}, {len(table.actions)}, '
            f"(const struct p4_action_info[]){{{actions}}}}},"
        )
    lines += ["    {0}};", "static const struct p4_array_info arrays[] = {"]
    for name, (size, first) in program.arrays.items():
        lines.append(f'    {{"{source_name(name)}", {size}, {first}}},')
    counts = f"{len(program.tables)}, tables, {len(program.arrays)}, arrays"
    return [*lines, "    {0}};", f"const struct p4_program p4_program = {{{counts}}};"]


def lower(text: str) -> str:
    program = parse(text)
    variables = [f"m__{name}" for name in program.metadata]
    variables += [f"h__{h}__{name}" for h, fields in program.headers.items() for name in fields]
    body = [
        "uint8_t *next = frame->start, *end = frame->end;",
        "const struct p4_entry *entry = NULL;",
        "bool hit = false;",
        *(f"bool valid__{header} = false;" for header in program.headers),
        *(f"uint64_t {name} = 0;" for name in variables),
        *Scope(program).lower(program.body),
        "return P4_DROP;",
    ]
    lines = [
        "/* Generated by lower_spec.py. */",
        '#include "dpdk_app/pipeline/runtime.h"',
        *describe(program),
        "int64_t p4_run(struct p4_pipeline *pipeline, uint32_t input_port, struct p4_frame *frame)",
        "{",
        *(f"    {statement}" for statement in body),
        "}",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:])
    try:
        output.write_text(lower(source.read_text()))
    except SpecError as error:
        sys.exit(f"{source}: {error}")
    except KeyError as error:
        sys.exit(f"{source}: {error} is not declared")
