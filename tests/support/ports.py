"""Ports for jobs that run side by side."""

import socket


def free_port():
    """A job binds it seconds later. It is left in TIME_WAIT, so for a minute the kernel gives it to nobody else."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]
