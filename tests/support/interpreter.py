"""Runs a `.spec` in DPDK's own interpreter, as a process: the same input and output as `frames`.

Debian's DPDK cannot load a `.spec` file, so the program is built through the public calls.
"""

import ctypes as c
import struct
import sys
from ctypes.util import find_library
from pathlib import Path

import spec_file

eal, swx = (c.CDLL(find_library(f"rte_{name}"), c.RTLD_GLOBAL) for name in ("eal", "pipeline"))
swx.rte_swx_ctl_pipeline_create.restype = c.c_void_p
swx.rte_swx_ctl_pipeline_table_entry_read.restype = c.c_void_p
MATCH_PREFIX, MATCH_EXACT = 1, 2
PORTS = 8
HEADROOM = 256
# The drop port frees a frame's mbuf. This one has two references, so that only counts down.
SHARED_MBUF = struct.pack("18xHH106x", 2, 1)
# Enough for the longest path, although its idle threads take a step between our table lookups.
INSTRUCTIONS_PER_FRAME = 1200


class Packet(c.Structure):
    _fields_ = (
        ("handle", c.c_void_p),
        ("bytes", c.c_void_p),
        ("offset", c.c_uint32),
        ("length", c.c_uint32),
    )


class Named(c.Structure):
    """A struct's field with its width, or a key with its kind of match."""

    _fields_ = (("name", c.c_char_p), ("value", c.c_uint32))


class TableParams(c.Structure):
    _fields_ = (
        ("keys", c.POINTER(Named)),
        ("key_count", c.c_uint32),
        ("actions", c.POINTER(c.c_char_p)),
        ("for_entries", c.c_void_p),
        ("for_default", c.c_void_p),
        ("action_count", c.c_uint32),
        ("default", c.c_char_p),
        ("default_arguments", c.c_char_p),
        ("default_is_const", c.c_int),
        ("hash", c.c_char_p),
    )


def texts(items):
    return (c.c_char_p * len(items))(*(item.encode() for item in items))


def named(values):
    return (Named * len(values))(*((name.encode(), value) for name, value in values.items()))


def compiled_name(names, source_name):
    return next(name for name in names if spec_file.source_name(name) == source_name)


def instructions(body):
    return texts([" ".join(words) for words in body]), len(body)


class Interpreter:
    def __init__(self, program):
        self.program, self.pipeline = program, c.c_void_p()
        self.buffer, self.waiting_bytes, self.output = c.create_string_buffer(2048), 0, None
        self.mbuf = c.create_string_buffer(len(SHARED_MBUF))
        assert swx.rte_swx_pipeline_config(c.byref(self.pipeline), b"oracle", 0) == 0
        self.add_ports()
        self.add_program()
        self.call("build")
        self.control = c.c_void_p(swx.rte_swx_ctl_pipeline_create(self.pipeline))

    def call(self, name, *arguments):
        encoded = (each.encode() if isinstance(each, str) else each for each in arguments)
        assert getattr(swx, f"rte_swx_pipeline_{name}")(self.pipeline, *encoded) == 0, (
            name,
            arguments,
        )

    def receive(self, port, packet):
        if not self.waiting_bytes or port - 1 != self.input_port:
            return 0
        self.mbuf.raw = SHARED_MBUF
        packet[0] = Packet(
            c.addressof(self.mbuf), c.addressof(self.buffer), HEADROOM, self.waiting_bytes
        )
        self.waiting_bytes = 0
        return 1

    def transmit(self, port, packet):
        self.output = f"{port - 1} {self.buffer[packet[0].offset :][: packet[0].length].hex()}"
        return 0

    def add_ports(self):
        create = c.CFUNCTYPE(c.c_void_p, c.c_void_p)(lambda port: port)
        nothing = c.CFUNCTYPE(None)(lambda: None)
        move = c.CFUNCTYPE(c.c_int, c.c_void_p, c.POINTER(Packet))
        self.callbacks = {  # kept, for as long as DPDK may call them
            "in": [create, nothing, move(self.receive), nothing],
            "out": [create, nothing, move(self.transmit), *[nothing] * 4],
        }
        for side, functions in self.callbacks.items():
            operations = (c.c_void_p * len(functions))(
                *(c.cast(each, c.c_void_p) for each in functions)
            )
            self.call(f"port_{side}_type_register", "test", operations)
            for port in range(PORTS):
                self.call(f"port_{side}_config", port, "test", c.c_void_p(port + 1))

    def add_struct(self, name, fields):
        self.call(
            "struct_type_register",
            f"{name}_t",
            named(fields),
            len(fields),
            name in self.program.variable,
        )
        return f"{name}_t"

    def add_program(self):
        program = self.program
        assert sum(program.metadata.values()) <= 256 * 8, "DPDK's offsets would wrap, silently"
        for name, fields in program.headers.items():
            self.call("packet_header_register", name, self.add_struct(name, fields))
        self.call("packet_metadata_register", self.add_struct("metadata", program.metadata))
        for name, (size, first) in program.arrays.items():
            self.call("regarray_config", name, size, c.c_uint64(first))
        for name, size in program.meters.items():
            self.call("metarray_config", name, size)
        for name, action in program.actions.items():
            parameters = self.add_struct(name, action.parameters) if action.parameters else None
            self.call("action_config", name, parameters, *instructions(action.body))
        for name, table in program.tables.items():
            kinds = dict.fromkeys(table.keys, MATCH_EXACT)
            kinds[table.keys[-1]] = MATCH_PREFIX if table.has_prefix else MATCH_EXACT
            keys, actions = named(kinds), texts(table.actions)
            params = TableParams(
                keys, len(keys), actions, None, None, len(actions), table.default.encode()
            )
            self.call("table_config", name, c.byref(params), None, None, table.size)
        self.call("instructions_config", *instructions(program.body))

    def set_meter(self, meter, index, rate, burst, peak_rate, peak_burst):
        rates = struct.pack("4Q", *map(int, (rate, peak_rate, burst, peak_burst)))
        meter, profile = compiled_name(self.program.meters, meter).encode(), index.encode()
        assert swx.rte_swx_ctl_meter_profile_add(self.pipeline, profile, rates) == 0
        assert swx.rte_swx_ctl_meter_set(self.pipeline, meter, int(index), profile) == 0

    def add_entry(self, table, action, *values):
        table = compiled_name(self.program.tables, table)
        shape = self.program.tables[table]
        action = compiled_name(shape.actions, action)
        key, arguments = " ".join(values[: len(shape.keys)]), values[len(shape.keys) :]
        if shape.has_prefix:
            bits, length = self.program.metadata[shape.keys[-1][2:]], int(arguments[0])
            key += f"/{2**bits - 2 ** (bits - length)} priority {bits - length}"
            arguments = arguments[1:]
        pairs = map(" ".join, zip(self.program.actions[action].parameters, arguments, strict=True))
        text = f"match {key} action {action} {' '.join(pairs)}".encode()
        entry = swx.rte_swx_ctl_pipeline_table_entry_read(self.control, table.encode(), text, None)
        assert (
            swx.rte_swx_ctl_pipeline_table_entry_add(
                self.control, table.encode(), c.c_void_p(entry)
            )
            == 0
        )
        assert swx.rte_swx_ctl_pipeline_commit(self.control, 1) == 0

    def run(self, port, frame):
        """One frame at a time, because the interpreter reorders those that take different paths."""
        self.buffer[HEADROOM : HEADROOM + len(frame)] = frame
        self.input_port, self.waiting_bytes, self.output = port, len(frame), "drop"
        swx.rte_swx_pipeline_run(self.pipeline, INSTRUCTIONS_PER_FRAME)
        return self.output


if __name__ == "__main__":
    options = "oracle --no-huge --no-pci --no-shconf --no-telemetry -m 512 --log-level=lib.*:error"
    assert eal.rte_eal_init(len(options.split()), texts(options.split())) >= 0
    interpreter = Interpreter(spec_file.parse(Path(sys.argv[1]).read_text()))
    for kind, *words in map(str.split, sys.stdin):
        if kind == "entry":
            interpreter.add_entry(*words)
        elif kind == "meter":
            interpreter.set_meter(*words)
        else:
            print(interpreter.run(int(words[0]), bytes.fromhex(words[1])))
