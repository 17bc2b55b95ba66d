"""Lower a p4c-dpdk `.spec` file to C for pipeline.h: one statement for each instruction.

It knows the `.spec` language and nothing of what a program does, and it refuses whatever it
does not know. Usage: lower_spec.py PROGRAM.spec OUTPUT.c
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from spec_file import Fields, Program, SpecError, Words, parse, source_name, unsupported

ARITHMETIC = {"add": "+", "sub": "-", "and": "&", "or": "|", "xor": "^"}
COMPARISONS = {"jmpeq": "==", "jmpneq": "!=", "jmplt": "<", "jmpgt": ">"}
MAX_VALUES = 8  # P4_MAX_VALUES
MAX_INDEXED_BITS = 16  # P4_MAX_INDEXED_BITS
QUEUE_FIELD = "pna_main_output_metadata_class_of_service"


def header_bytes(fields: Fields) -> int:
    return sum(fields.values()) // 8


@dataclass
class Scope:
    """Lowers the main body, or one inlined use of an action.

    Metadata becomes local variables, and a header a pointer into the frame.
    """

    program: Program
    label_prefix: str = "L"
    parameters: Fields | None = None
    tables_applied: int = 0
    emitted: list[str] = field(default_factory=list)

    def bits(self, operand: str) -> int:
        match operand.split("."):
            case ["m", name]:
                return self.program.metadata[name]
            case ["h", header, name] if header not in self.program.variable:
                return self.program.headers[header][name]
        raise unsupported([operand])

    def place(self, operand: str) -> str:
        """A header field's address and length."""
        _, header, name = operand.split(".")
        fields = self.program.headers[header]
        offset = sum(list(fields.values())[: list(fields).index(name)]) // 8
        return f"h__{header} + {offset}, {self.bits(operand) // 8}"

    def value(self, operand: str) -> str:
        if operand[0].isdigit():
            return f"UINT64_C({int(operand, 0):#x})"
        if operand.startswith("t.") and self.parameters:
            return f"entry->arguments[{list(self.parameters).index(operand[2:])}]"
        self.bits(operand)
        return f"p4_load({self.place(operand)})" if operand[0] == "h" else f"m__{operand[2:]}"

    def assign(self, operand: str, expression: str) -> str:
        mask = (1 << self.bits(operand)) - 1
        if operand[0] == "h":
            return f"p4_store({self.place(operand)}, {expression});"
        return f"{self.value(operand)} = ({expression}) & UINT64_C({mask:#x});"

    def header(self, operand: str) -> str:
        if operand.removeprefix("h.") not in self.program.headers:
            raise unsupported([operand])
        return operand[2:]

    def valid(self, operand: str) -> str:
        return f"valid__{self.header(operand)}"

    def cell(self, array: str, index: str) -> str:
        size = self.program.arrays[array][0]
        position = list(self.program.arrays).index(array)
        return f"pipeline->arrays[{position}][{self.value(index)} & {index_mask(size):#x}]"

    def goto(self, label: str) -> str:
        return f"goto {self.label_prefix}_{label};"

    def extract(self, operand: str, *length: str) -> str:
        name = self.header(operand)
        limit = header_bytes(self.program.headers[name])
        if len(length) != (name in self.program.variable):
            raise unsupported(["extract", operand, *length])
        return (
            f"bytes__{name} = {self.value(length[0]) if length else limit}; "
            f"if (bytes__{name} > {limit} || bytes__{name} > (size_t)(end - next)) "
            f"{{ return P4_DROP; }} "
            f"h__{name} = next; next += bytes__{name}; valid__{name} = true;"
        )

    def transmit(self, port: str) -> str:
        """The payload never moves. Nor do the headers, unless the program added or removed one."""
        names, self.emitted = self.emitted, []
        statements = ["start = next; moved = false;"]
        statements += [
            f"if (valid__{name}) {{ start -= bytes__{name}; moved |= start != h__{name}; }}"
            for name in reversed(names)
        ]
        most_bytes = sum(header_bytes(self.program.headers[name]) for name in names)
        statements.append(f"if (moved) {{ uint8_t copy[{most_bytes + 1}], *to = copy;")
        statements += [
            f"    if (valid__{name}) to = mempcpy(to, h__{name}, bytes__{name});" for name in names
        ]
        statements.append("    memcpy(start, copy, to - copy); }")
        queue = self.value(f"m.{QUEUE_FIELD}") if QUEUE_FIELD in self.program.metadata else 0
        statements.append(
            f"*frame = (struct p4_frame){{start, end, {queue}}}; return {self.value(port)};"
        )
        return "\n    ".join(statements)

    def meter(self, name: str, index: str, length: str, colour: str) -> str:
        position, size = list(self.program.meters).index(name), self.program.meters[name]
        cell = f"&pipeline->meters[{position}][{self.value(index)} & {index_mask(size):#x}]"
        return f"p4_meter({cell}, {self.value(length)}, {self.value(colour)})"

    def lookup(self, name: str) -> str:
        table = self.program.tables[name]
        instance = f"pipeline->tables[{list(self.program.tables).index(name)}]"
        if not table.has_prefix and sum(map(self.bits, table.keys)) <= MAX_INDEXED_BITS:
            index = "0"
            for operand in table.keys:
                index = f"({index} << {self.bits(operand)} | {self.value(operand)})"
            return f"{instance}.by_key[{index}]"
        count, values = len(table.keys), ", ".join(map(self.value, table.keys))
        key = f"(uint64_t[P4_KEY_WORDS({count + table.has_prefix})]){{{values}}}"
        return f"p4_lookup{'_prefix' * table.has_prefix}(&{instance}, {key}, {count})"

    def apply_table(self, name: str) -> str:
        table = self.program.tables[name]
        self.tables_applied += 1
        lines = [
            f"entry = {self.lookup(name)};",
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
            case ["meter", name, index, length, colour, into]:
                return self.assign(into, self.meter(name, index, length, colour))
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
            case ["extract", header, *length]:
                return self.extract(header, *length)
            case ["validate" | "invalidate" as kind, header]:
                return f"{self.valid(header)} = {'true' if kind == 'validate' else 'false'};"
            case ["emit", header]:
                self.emitted.append(self.header(header))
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


def describe_fields(fields: Fields, has_prefix: bool = False) -> str:
    if len(fields) + has_prefix > MAX_VALUES:
        raise SpecError(f"more than {MAX_VALUES} keys or parameters: {', '.join(fields)}")
    items = ", ".join(f'{{"{name}", {bits}}}' for name, bits in fields.items())
    return f"{{{len(fields)}, {{{items or '{0}'}}}}}"


def describe(program: Program) -> list[str]:
    """The names and shapes that a control plane needs."""
    lines = ["static const struct p4_table_info tables[] = {"]
    for name, table in program.tables.items():
        keys = describe_fields(
            {key: Scope(program).bits(key) for key in table.keys}, table.has_prefix
        )
        actions = ", ".join(
            f'{{"{source_name(action)}", {int(usable)}, '
            f"{describe_fields(program.actions[action].parameters)}}}"
            for action, usable in table.actions.items()
        )
        lines.append(
            f'    {{"{source_name(name)}", {table.size}, {keys}, {int(table.has_prefix)}, '
            f"{len(table.actions)}, (const struct p4_action_info[]){{{actions}}}}},"
        )
    lines += ["    {0}};", "static const struct p4_array_info arrays[] = {"]
    for name, (size, first) in program.arrays.items():
        lines.append(f'    {{"{source_name(name)}", {size}, {first}}},')
    lines += ["    {0}};", "static const struct p4_array_info meters[] = {"]
    lines += [f'    {{"{source_name(name)}", {size}}},' for name, size in program.meters.items()]
    counts = (
        f"{len(program.tables)}, tables, {len(program.arrays)}, arrays, "
        f"{len(program.meters)}, meters"
    )
    return [*lines, "    {0}};", f"const struct p4_program p4_program = {{{counts}}};"]


def index_mask(size: int) -> int:
    """As in DPDK, an array has room for a power of two, so that an index can wrap."""
    return (1 << (size - 1).bit_length()) - 1


def declare_header(name: str, fields: Fields) -> str:
    """A header that was not extracted lies in spare memory. P4 leaves its fields unspecified."""
    size = header_bytes(fields)
    return (
        f"uint8_t spare__{name}[{size}], *h__{name} = spare__{name}; "
        f"size_t bytes__{name} = {size}; bool valid__{name} = false;"
    )


def lower(text: str) -> str:
    program = parse(text)
    body = [
        "uint8_t *start, *next = frame->start, *end = frame->end;",
        "const struct p4_entry *entry = NULL;",
        "bool hit = false, moved;",
        *(declare_header(name, fields) for name, fields in program.headers.items()),
        *(f"uint64_t m__{name} = 0;" for name in program.metadata),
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
