"""TLS for the raw host: libssl through ctypes, since Python's `ssl` has no pre-shared keys."""

import base64
import ctypes as c
import hmac
from typing import NamedTuple

from support.wire import IC_RESP, Queue, ic_request

libssl = c.CDLL("libssl.so.3")
SET_MAX_SEND_FRAGMENT = 52
UseSession = c.CFUNCTYPE(
    c.c_int, c.c_void_p, c.c_void_p, c.POINTER(c.c_char_p), *[c.POINTER(c.c_size_t)] * 2
)


def new(name, *arguments):
    """Calls a function that returns a pointer."""
    function = getattr(libssl, name)
    function.restype = c.c_void_p
    return c.c_void_p(function(*arguments))


class Psk(NamedTuple):
    identity: str
    secret: bytes


def derive(key, host_nqn, nqn, version=0, compat=False):
    name, number = {32: ("sha256", 1), 48: ("sha384", 2)}[len(key.secret)]

    def expand(secret, label, context):
        parts = (bytes([len(text)]) + text.encode() for text in (f"tls13 {label}", context))
        info = len(secret).to_bytes(2, "big") + b"".join(parts)
        if compat:
            info = len(secret).to_bytes(2, "little") + f"tls13 {label}{context}".encode()
        return hmac.digest(hmac.digest(b"", secret, name), info + b"\1", name)

    retained = expand(key.secret, "HostNQN", host_nqn) if key.transform else key.secret
    context = identity = f"NVMe{version}R{number:02} {host_nqn} {nqn}"
    if version:
        digest = hmac.digest(retained, f"{host_nqn} {nqn} NVMe-over-Fabrics".encode(), name)
        identity += f" {base64.b64encode(digest).decode()}"
        context = f"{number:02} {base64.b64encode(digest).decode()}"
    return Psk(identity, expand(retained, "nvme-tls-psk", context))


class TlsSocket:
    """`seal` gives records without sending them, so that a test can cut or damage them."""

    def __init__(self, raw, psk):
        self.raw, identity = raw, psk.identity.encode()
        context = new("SSL_CTX_new", new("TLS_client_method"))
        self.ssl = new("SSL_new", context)
        libssl.SSL_CTX_free(context)
        self.incoming, self.outgoing = (new("BIO_new", new("BIO_s_mem")) for _ in range(2))
        libssl.SSL_set_bio(self.ssl, self.incoming, self.outgoing)
        suite = new("SSL_CIPHER_find", self.ssl, bytes([0x13, 1 + (len(psk.secret) == 48)]))

        def use_session(_ssl, _hash, identity_out, length_out, session_out):
            session = new("SSL_SESSION_new")
            libssl.SSL_SESSION_set1_master_key(session, psk.secret, c.c_size_t(len(psk.secret)))
            libssl.SSL_SESSION_set_cipher(session, suite)
            libssl.SSL_SESSION_set_protocol_version(session, 0x304)
            identity_out[0], length_out[0], session_out[0] = identity, len(identity), session.value
            return 1

        self.callback = UseSession(use_session)
        libssl.SSL_set_psk_use_session_callback(self.ssl, self.callback)
        libssl.SSL_set_connect_state(self.ssl)

    def sealed(self):
        records, buffer = b"", c.create_string_buffer(1 << 18)
        while (count := libssl.BIO_read(self.outgoing, buffer, len(buffer))) > 0:
            records += buffer.raw[:count]
        return records

    def fill(self):
        data = self.raw.recv(1 << 16)
        libssl.BIO_write(self.incoming, data, len(data))
        return bool(data)

    def hello(self):
        libssl.SSL_do_handshake(self.ssl)
        return self.sealed()

    def handshake(self):
        while libssl.SSL_do_handshake(self.ssl) != 1:
            self.raw.sendall(self.sealed())
            if not self.fill():
                libssl.ERR_clear_error()
                raise ConnectionRefusedError
        self.raw.sendall(self.sealed())

    def shape_records(self, longest_bytes=16384, padded_to=0):
        libssl.SSL_ctrl(self.ssl, SET_MAX_SEND_FRAGMENT, c.c_long(longest_bytes), None)
        libssl.SSL_set_block_padding(self.ssl, c.c_size_t(padded_to))

    def seal(self, data):
        assert libssl.SSL_write(self.ssl, data, len(data)) == len(data)
        return self.sealed()

    def key_updates(self, count):
        """Each asks the target to change its key too."""
        for _ in range(count):
            assert libssl.SSL_key_update(self.ssl, 1) == libssl.SSL_do_handshake(self.ssl) == 1
        return self.sealed()

    def sendall(self, data):
        self.raw.sendall(self.seal(data))

    def recv(self, count):
        buffer = c.create_string_buffer(min(count, 1 << 14))
        while (got := libssl.SSL_read(self.ssl, buffer, len(buffer))) <= 0:
            libssl.ERR_clear_error()
            if not self.fill():
                return b""
        return buffer.raw[:got]

    def close(self):
        libssl.SSL_free(self.ssl)
        self.ssl = None
        self.raw.close()


def initialize(queue, digests=0):
    queue.send(ic_request(digests=digests))
    assert queue.receive().kind == IC_RESP
    queue.digests = digests
    return queue


def secure_queue(port, psk, digests=0, host="127.0.0.1"):
    queue = Queue(port, initialize=False, host=host)
    queue.socket = TlsSocket(queue.socket, psk)
    try:
        queue.socket.handshake()
    except ConnectionError:
        queue.close()
        raise
    return initialize(queue, digests)
