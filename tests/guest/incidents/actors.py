"""actors.py ROLE [ARGUMENTS...]: the small programs of an incident. Each says when it is ready."""

import socket
import sys
import threading
import time
from pathlib import Path


def become(name):
    Path("/proc/thread-self/comm").write_text(name)


def ready():
    print("ready", file=sys.stderr, flush=True)


def backend(port):
    """Answers GET /MS after that many milliseconds."""
    server = socket.create_server(("127.0.0.1", int(port)))
    ready()
    while True:
        with server.accept()[0] as peer:
            if request := peer.recv(4096):
                time.sleep(int(request.split()[1][1:]) / 1000)
                peer.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


def ask(port, request, expected):
    """Repeats a request on one connection, seldom enough that emulation keeps up."""
    peer = socket.create_connection(("127.0.0.1", int(port)))

    def exchange():
        peer.sendall(request)
        answer = peer.recv(4096)
        assert answer.startswith(expected), answer

    exchange()
    ready()
    while True:
        time.sleep(0.4)
        exchange()


def browser(port, path):
    ask(port, f"GET {path} HTTP/1.1\r\nHost: shop\r\n\r\n".encode(), b"HTTP/1.1 200")


def producer(port, size):
    """Makes a Redis list grow."""
    value = "x" * int(size)
    ask(port, f"*3\r\n$5\r\nRPUSH\r\n$3\r\nlog\r\n${size}\r\n{value}\r\n".encode(), b":")


def snapshot(switch):
    """Keeps a cgroup frozen for most of the time."""
    ready()
    while True:
        for state, seconds in ("1", 0.5), ("0", 0.2):
            Path(switch).write_text(state)
            time.sleep(seconds)


def app(*extras):
    """Its handler needs the GIL to wake. With `report`, a thread holds that in long calls."""

    def handle():
        become("handler")
        while True:
            time.sleep(0.1)

    def report():
        become("report")
        while True:
            sum(range(3_000_000))

    threading.Thread(target=handle).start()
    if "report" in extras:
        threading.Thread(target=report).start()
    ready()


if __name__ == "__main__":
    role, *arguments = sys.argv[1:]
    become(role)
    globals()[role](*arguments)
