"""Agents that only talk, so that a test can have hundreds, and say how long their steps took."""

import ctypes
import re
import resource
from collections import defaultdict
from pathlib import Path

from support import BUILD, PATIENCE, CommandTest, wait_until

ZMQ = ctypes.CDLL("libzmq.so.5")
ZMQ.zmq_ctx_new.restype = ZMQ.zmq_socket.restype = ctypes.c_void_p
DEALER, LINGER, RECEIVE_TIMEOUT = 5, 17, 27

WIRE_HEADER = Path(__file__).parents[3] / "proto" / "wire" / "wire.h"
WIRE_VERSION = int(re.search(r"WIRE_VERSION = (\d+)", WIRE_HEADER.read_text())[1])

# Field numbers of proto/wire/envelope.proto, control.proto and plan.proto.
REGISTER, DONE, CARD, GOODBYE = 5, 7, 8, 9
WELCOME, RUN, OPEN = 4, 9, 11
PLAN_NUMBER, COMMUNICATE = 13, 7


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(fields):
    message = b""
    for number, value in fields.items():
        if isinstance(value, int):
            message += varint(number << 3) + varint(value)
        else:
            data = encode(value) if isinstance(value, dict) else value
            message += varint(number << 3 | 2) + varint(len(data)) + data
    return message


def decode(message):
    """Gives a list of values for each field number."""
    fields, stream = defaultdict(list), iter(message)

    def read_varint(byte):
        return byte if byte < 128 else byte & 127 | read_varint(next(stream)) << 7

    for byte in stream:
        number, kind = divmod(read_varint(byte), 8)
        value = {1: 8, 5: 4}.get(kind) or read_varint(next(stream))
        fields[number].append(bytes(next(stream) for _ in range(value)) if kind else value)
    return fields


def messages_of(frame):
    """As proto/wire/parcel.h has them."""
    if frame[0]:
        yield frame
        return
    rest = frame[1:]
    while rest:
        end = 2 + int.from_bytes(rest[:2], "little")
        yield rest[2:end]
        rest = rest[end:]


class Agent:
    def __init__(self, context, endpoint, name, node, device, memory):
        self.socket = ctypes.c_void_p(ZMQ.zmq_socket(context, DEALER))
        for option, value in (LINGER, 0), (RECEIVE_TIMEOUT, PATIENCE * 1000):
            ZMQ.zmq_setsockopt(self.socket, option, ctypes.byref(ctypes.c_int(value)), 4)
        assert ZMQ.zmq_connect(self.socket, endpoint.encode()) == 0
        self.epoch, self.inbox, self.plans = 0, self.messages(), {}
        names = {1: name.encode(), 2: node.encode(), 3: device.encode()}
        self.send(REGISTER, names | {4: 1, 5: memory, 6: b"ipc:///nonexistent"})
        self.receive(WELCOME)

    def send(self, kind, body):
        message = encode({1: WIRE_VERSION, 2: self.epoch, 3: 1, kind: body})
        assert ZMQ.zmq_send(self.socket, message, len(message), 0) == len(message)

    def messages(self):
        room = ctypes.create_string_buffer(1 << 16)
        while (size := ZMQ.zmq_recv(self.socket, room, len(room), 0)) >= 0:
            yield from map(decode, messages_of(room[:size]))
        raise TimeoutError

    def receive(self, kind):
        message = next(message for message in self.inbox if message[kind])
        (self.epoch,) = message[2]
        return decode(message[kind][0])

    def open_communicator(self):
        self.send(CARD, {1: self.receive(OPEN)[1][0], 2: b"card"})

    def run(self, started=0, compute=1, collective=1):
        """Reports the next run. The times are milliseconds; `compute` is that of the first step."""
        run = self.receive(RUN)
        number = sum(run[PLAN_NUMBER])
        plan = self.plans[number] = b"".join(run[2]) or self.plans[number]
        steps = [decode(step) for step in decode(plan)[2]]
        times = [collective * 10**6 if step[COMMUNICATE] else 0 for step in steps]
        times[0] += compute * 10**6
        done = encode({1: run[1][0], 5: sum(times), 6: b"".join(map(varint, times))})
        date = (10**9 + started) * 10**6
        self.send(DONE, done + varint(14 << 3 | 1) + date.to_bytes(8, "little"))

    def close(self):
        if self.socket:
            ZMQ.zmq_close(self.socket)
        self.socket = None


class DaemonTest(CommandTest):
    """A daemon of its own, which never misses a silent agent."""

    def setUp(self):
        super().setUp()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.context = ctypes.c_void_p(ZMQ.zmq_ctx_new())
        self.addCleanup(ZMQ.zmq_ctx_term, self.context)
        self.env["TSHARD_DAEMON"] = f"ipc://{self.folder}/daemon"
        self.log = self.folder / "log"
        self.log.touch()

    def daemon_line(self, *flags):
        place = ["--listen", self.env["TSHARD_DAEMON"], "--state-dir", self.folder / "state"]
        return [*place, "--heartbeat-timeout=1h", *flags]

    def start_daemon(self, *flags):
        with self.log.open("w") as log:
            program = BUILD / "bin" / "tshardd"
            self.daemon = self.start(*self.daemon_line(*flags), program=program, stderr=log)
        self.addCleanup(self.stop_daemon, self.daemon)
        self.await_log("is ready, with its state")

    def stop_daemon(self, daemon):
        daemon.terminate()
        self.assertEqual(daemon.wait(PATIENCE), 0, self.log.read_text(errors="replace"))

    def await_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log.read_text(errors="replace")))

    def model(self, rank, node, device="cpu", memory=80 << 30):
        endpoint = self.env["TSHARD_DAEMON"]
        agent = Agent(self.context, endpoint, f"rank-{rank}", node, device, memory)
        self.addCleanup(agent.close)
        return agent

    def detach(self, program, *flags):
        return int(self.ctl("submit", "--detach", "-e", program, *flags)[0])

    def await_down(self, count):
        wait_until(lambda: sum(r["state"] == "down" for r in self.json("status")["ranks"]) == count)
