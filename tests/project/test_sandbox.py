import socket
from pathlib import Path

from laneway.lab import sandbox


def test_a_free_port_is_given_once_and_never_to_a_connection(monkeypatch):
    first = sandbox.free_tcp_port()
    assert first < int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    monkeypatch.setattr(sandbox, "OWN_PORTS", range(first, first + 40))
    ports = {first, *(sandbox.free_tcp_port() for _ in range(20))}
    assert len(ports) == 21
    for port in ports:
        socket.create_server((sandbox.LOOPBACK, port)).close()
