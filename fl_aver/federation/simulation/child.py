"""One process of `processes.py`. Its standard input is a socket to its parent, and it ends at any error."""

import sys
from multiprocessing.connection import Connection

from fl_aver.startup import loading


def main() -> None:
    with loading():
        from flwr.app import Context, RecordDict

        from fl_aver.federation.client_app import client_app
        from fl_aver.federation.flower.records import assume_identity
        from fl_aver.federation.simulation.processes import code_of, send

    assume_identity()
    parent = Connection(sys.stdin.fileno())
    send(parent, [])
    clients = parent.recv()
    app = client_app(lambda context: clients[context.node_id])
    while True:
        branch, code, messages = parent.recv()
        if code != code_of(branch):
            sys.exit("The code has been edited since the study began.")
        send(
            parent,
            [app(message, Context(1, message.metadata.dst_node_id, {}, RecordDict(), {})) for message in messages],
        )


if __name__ == "__main__":
    main()
