"""Two hosts that reach each other only through a relay, which sees and may change all bytes."""

import ctypes
import multiprocessing
import selectors
import socket
import struct
import tempfile

from hosts import Namespace

BASE_PORT = 20000
NEVER, DONE = -1, -2


class Relay:
    """Each host's cable ends in a namespace of the relay's, which has the other host's address."""

    def __init__(self):
        self.hosts = [Namespace(), Namespace()]
        self.sides = [Namespace(), Namespace()]
        for index, (host, side) in enumerate(zip(self.hosts, self.sides, strict=True)):
            side.run(
                f"ip link add eth0 type veth peer name eth0 netns {host.path}",
                f"ip address add 10.9.0.{2 - index}/24 dev eth0",
                "ip link set eth0 up",
            )
            host.run(f"ip address add 10.9.0.{index + 1}/24 dev eth0", "ip link set eth0 up")
        self.countdown = multiprocessing.Value(ctypes.c_int64, NEVER)
        self.record = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process = multiprocessing.Process(target=self.serve, daemon=True)

    def __enter__(self):
        self.process.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()
        self.record.close()

    def flip_after(self, count):
        """Changes one byte, once so many more have passed."""
        self.countdown.value = NEVER if count is None else count

    def has_flipped(self):
        return self.countdown.value == DONE

    def seen(self):
        self.record.seek(0)
        return self.record.read()

    def serve(self):
        """Only higher ranks dial, so calls go from the second host to the first."""
        selector = selectors.DefaultSelector()
        self.sides[1].enter()
        for port in range(BASE_PORT, BASE_PORT + 32):
            selector.register(socket.create_server(("10.9.0.1", port)), selectors.EVENT_READ)
        self.sides[0].enter()
        while True:
            for key, _ in selector.select():
                if key.data is None:
                    self.connect(selector, key.fileobj)
                elif key.fileobj.fileno() >= 0:
                    self.forward(selector, key.fileobj, key.data)

    def connect(self, selector, listener):
        caller, _ = listener.accept()
        try:
            callee = socket.create_connection(listener.getsockname())
        except OSError:
            return reset(caller)
        for one, other in (caller, callee), (callee, caller):
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(one, selectors.EVENT_READ, other)

    def forward(self, selector, source, sink):
        end = socket.socket.close
        try:
            if data := bytearray(source.recv(1 << 16)):
                self.record.write(data)
                if 0 <= self.countdown.value < len(data):
                    data[self.countdown.value] ^= 0x10
                    self.countdown.value = DONE
                elif self.countdown.value > 0:
                    self.countdown.value -= len(data)
                return sink.sendall(data)
        except OSError:
            end = reset
        for each in source, sink:
            selector.unregister(each)
            end(each)


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
