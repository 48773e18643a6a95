"""Listening sockets."""

import os
import socket

from nephron.errors import UnavailableError


def listen(host: str, port: int, chosen_with: str = "--port") -> socket.socket:
    """Opens a listening socket. If the port is taken, the error names `chosen_with`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        message = f"cannot use port {port} ({why}); choose one with {chosen_with}"
        raise UnavailableError("port_taken", message) from None


def free_port(host: str, port: int = 0) -> int:
    """Returns `port` if nothing holds it, or any free one for 0.

    A connection closed from the listening side leaves the port in TIME_WAIT. For a minute the
    system then gives it to nobody else who asks for any port, while a server can still bind it.
    """
    with listen(host, port) as probe:
        port = int(probe.getsockname()[1])
        with socket.create_connection((host, port)):
            probe.accept()[0].close()
    return port
