"""What the daemon and the agents do with peers that are not libtshard, or not of its version."""

import contextlib
import ctypes
import socket
import threading

from model import WIRE_VERSION
from servers import KeyedTest
from support import PATIENCE, wait_until

ZMQ = ctypes.CDLL("libzmq.so.5")
ZMQ.zmq_ctx_new.restype = ZMQ.zmq_socket.restype = ctypes.c_void_p
DEALER, LINGER, RCVTIMEO, PUBLICKEY, SECRETKEY, SERVERKEY = 5, 17, 27, 48, 49, 50

VERSION = bytes([0x08, WIRE_VERSION])  # the first field of every message
HELLO = VERSION + b"\x22\x04\x08\x01\x12\x00"  # ToDaemon{request: {id: 1, hello: {}}}
READ = VERSION + b"\x10\x01\x18\x07"  # DataRequest{id: 1, value: 7}
SIGNATURE = b"\xff" + bytes(8) + b"\x7f"


def frame(body, flags=0):
    return bytes([flags, len(body)]) + body


def greeting(mechanism):
    return SIGNATURE + b"\3\0" + mechanism.ljust(52, b"\0")


def ready(properties):
    fields = (bytes([len(k)]) + k + len(v).to_bytes(4, "big") + v for k, v in properties.items())
    return frame(b"\5READY" + b"".join(fields), flags=4)


def address_of(endpoint):
    host, port = endpoint.removeprefix("tcp://").split(":")
    return host, int(port)


def relay_as_version_99(source, target):
    """Copies ZMTP, in which each of our messages starts with its version."""
    with contextlib.suppress(OSError), source.makefile("rb") as stream:
        for _ in greeting(b""):
            target.sendall(stream.read(1))
        while flags := stream.read(1):
            size = stream.read(8 if flags[0] & 2 else 1)
            body = stream.read(int.from_bytes(size, "big"))
            if body.startswith(VERSION):
                body = b"\x08\x63" + body[2:]
            target.sendall(flags + size + body)


class Guards(KeyedTest):
    def connect_to_data(self, agent, role, patience):
        """Gives a function that asks for a value on one connection, and gives the reply or None."""
        context = ctypes.c_void_p(ZMQ.zmq_ctx_new())
        self.addCleanup(ZMQ.zmq_ctx_term, context)
        dealer = ctypes.c_void_p(ZMQ.zmq_socket(context, DEALER))
        self.addCleanup(ZMQ.zmq_close, dealer)
        secret = (self.folder / role / "secret.key").read_text().split()[-1]
        for option, value in {
            LINGER: bytes(ctypes.c_int(0)),
            RCVTIMEO: bytes(ctypes.c_int(int(patience * 1000))),
            SERVERKEY: bytes.fromhex(self.keys["agent"]),
            PUBLICKEY: bytes.fromhex(self.keys[role]),
            SECRETKEY: bytes.fromhex(secret),
        }.items():
            self.assertFalse(ZMQ.zmq_setsockopt(dealer, option, value, ctypes.c_size_t(len(value))))
        ZMQ.zmq_connect(dealer, agent.says(r"serves data at (\S+)")[1].encode())

        def ask():
            reply = ctypes.create_string_buffer(1024)
            ZMQ.zmq_send(dealer, READ, ctypes.c_size_t(len(READ)), 1)
            size = ZMQ.zmq_recv(dealer, reply, ctypes.c_size_t(len(reply)), 0)
            return reply.raw[:size] if size >= 0 else None

        return ask

    def test_a_data_socket_follows_the_daemons_list(self):
        self.start_ranks(1)
        agent = self.agents[0]
        agent.says("is rank 0")
        client, admin = (self.connect_to_data(agent, r, PATIENCE) for r in ("client", "admin"))
        self.assertIn(b"does not hold value 7", client())
        stranger = self.connect_to_data(agent, "agent", 0)
        agent.says(f"refused 127.0.0.1: its key {self.keys['agent']}")
        self.assertIsNone(stranger())

        self.revoke("client")
        wait_until(lambda: b"revoked" in client())
        self.assertIn(b"does not hold value 7", admin())
        self.revoke("agent")
        wait_until(lambda: b"revoked" in admin())

    def test_a_peer_without_a_key_cannot_claim_to_have_one(self):
        self.start_ranks(1)
        openings = [
            greeting(b"NULL") + ready({b"Socket-Type": b"DEALER", b"User-Id": user})
            for user in (b"local", self.keys["admin"].encode())
        ]
        # Older versions of ZMTP have no handshake at all.
        openings.append(SIGNATURE + bytes([1, DEALER]) + frame(b""))
        data = self.agents[0].says(r"serves data at (\S+)")[1]
        for endpoint, request in (self.endpoint, HELLO), (data, READ):
            for opening in openings:
                with socket.create_connection(address_of(endpoint), PATIENCE) as peer:
                    peer.sendall(opening + frame(request))
                    heard = b""
                    with contextlib.suppress(ConnectionResetError):
                        while more := peer.recv(4096):
                            heard += more
                            self.assertLessEqual(len(heard), len(greeting(b"CURVE")))

    def test_another_protocol_version_is_explained(self):
        self.start_daemon(access=["--insecure"])
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)

        def serve():
            with contextlib.ExitStack() as sockets, contextlib.suppress(OSError):
                while True:
                    near = sockets.enter_context(listener.accept()[0])
                    far = sockets.enter_context(socket.create_connection(address_of(self.endpoint)))
                    for ends in (near, far), (far, near):
                        threading.Thread(target=relay_as_version_99, args=ends, daemon=True).start()

        threading.Thread(target=serve, daemon=True).start()
        access = "--insecure", "--daemon", f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        self.refused("status", *access, saying="protocol version 99")
        agent = self.start_agent("agent", access=access)
        agent.says(f"protocol version {WIRE_VERSION}, not 99")
        self.assertEqual(agent.process.wait(PATIENCE), 1)
