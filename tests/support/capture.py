"""Captures one loopback port's traffic, and has tshark judge it."""

import socket
import subprocess
from collections import Counter
from contextlib import contextmanager

from support.target import wait_until


class Capture:
    def __init__(self, path, port):
        self.path, self.port = path, port

    def fields(self, condition, *names):
        """One row for each frame that matches; each cell lists that field's values."""
        command = ["tshark", "-n", "-r", self.path, "-o", f"nvme-tcp.subsystem_ports:{self.port}"]
        command += [
            "-d",
            f"tcp.port=={self.port},nvme-tcp",
            "-o",
            "tcp.reassemble_out_of_order:TRUE",
        ]
        command += ["-o", "nvme-tcp.check_hdgst:TRUE", "-o", "nvme-tcp.check_ddgst:TRUE"]
        command += ["-Y", condition, "-T", "fields", *(f"-e{name}" for name in names)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return [[cell.split(",") for cell in line.split("\t")] for line in output.splitlines()]

    def pdu_types(self):
        return {
            int(kind)
            for (kinds,) in self.fields("nvme-tcp.type", "nvme-tcp.type")
            for kind in kinds
        }

    def faults(self):
        """What tshark calls malformed or wrongly digested, and bytes that it took for no PDU."""
        condition = "_ws.malformed || nvme-tcp.hdgst.status == 0 || nvme-tcp.ddgst.status == 0"
        faults = self.fields(condition, "frame.number", "_ws.col.Info", "_ws.expert.message")
        sent, decoded = Counter(), Counter()
        names = "tcp.stream", "tcp.srcport", "tcp.seq", "tcp.len", "nvme-tcp.plen"
        for (stream,), (port,), (first,), (count,), lengths in self.fields("tcp.len > 0", *names):
            sent[stream, port] = max(sent[stream, port], int(first) - 1 + int(count))
            decoded[stream, port] += sum(int(length or 0) for length in lengths)
        return faults + list((sent - decoded).items())


@contextmanager
def capture(folder, port):
    path = folder / "capture.pcapng"
    command = ["dumpcap", "-q", "-i", "lo", "-B", "256", "-f", f"port {port}", "-w", "-"]
    with path.open("wb") as file, socket.socket(type=socket.SOCK_DGRAM) as marker:
        marker.bind(("127.0.0.1", port))

        def recorded(text):
            marker.sendto(text, marker.getsockname())
            with path.open("rb") as written:
                written.seek(max(path.stat().st_size - 65536, 0))
                return text in written.read()

        with subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL) as dumpcap:
            try:
                wait_until(lambda: recorded(b"capture begins"))
                yield Capture(path, port)
                wait_until(lambda: recorded(b"capture ends"))
            finally:
                dumpcap.terminate()
