"""One client process of `runtime=loopback`. Its parent writes its invitation and its Client to standard input."""

import os
import pickle
import sys
import threading
import traceback


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)  # The pipe closes however the parent ends, even by SIGKILL.
    os._exit(0)


def main() -> None:
    brief = pickle.load(sys.stdin.buffer)
    # On Windows a library that is being loaded waits for any read of standard input, so the pipe is moved elsewhere.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with_parent, args=(pipe,), daemon=True).start()

    from flwr.app import Context, Message, RecordDict

    from fl_aver.errors import UserError
    from fl_aver.federation.client_app import client_app
    from fl_aver.federation.flower.records import assume_identity
    from fl_aver.federation.flower.transport import error_reply
    from fl_aver.federation.transport.client import Connection
    from fl_aver.progress import console

    console.quiet = True
    assume_identity()
    invitation, client = pickle.loads(brief)
    app, state = client_app(lambda _context: client), RecordDict()

    def answer(message: Message) -> Message:
        try:
            return app(message, Context(message.metadata.run_id, message.metadata.dst_node_id, {}, state, {}))
        except Exception as error:
            # Both ends are one user's, so nothing needs to be held back.
            if isinstance(error, UserError):
                return error_reply(message, str(error))
            traceback.print_exc()
            return error_reply(message, f"Client {client.name} failed: {error!r}")

    Connection(invitation, "loopback", console.print).serve(answer)


if __name__ == "__main__":
    main()
