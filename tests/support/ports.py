import socket
import sys
from contextlib import ExitStack

_reserved = ExitStack()


def free_ports(count):
    """Ports that refuse connections until a test's server listens there.

    They stay bound, so that no other process is given them, even while that server restarts. Linux lets a server
    share one; macOS does not.
    """
    sockets = [_reserved.enter_context(socket.socket()) for _ in range(count)]
    for each in sockets:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        each.bind(("127.0.0.1", 0))
    ports = [each.getsockname()[1] for each in sockets]
    if sys.platform != "linux":
        _reserved.close()
    return ports
