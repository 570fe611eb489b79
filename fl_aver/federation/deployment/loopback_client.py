"""One client process of `runtime=loopback`. Its parent writes its invitation and its Client to standard input."""

import os
import pickle
import sys
import threading
import traceback


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # The pipe closes however the parent ends, even by SIGKILL.
    os._exit(0)


def main() -> None:
    brief = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    from flwr.app import Context, Error, Message, RecordDict
    from flwr.common.constant import ErrorCode

    from fl_aver.errors import UserError
    from fl_aver.federation.client_app import client_app
    from fl_aver.federation.deployment.supernode import SuperNode
    from fl_aver.federation.flower.records import assume_identity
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
            reason = str(error) if isinstance(error, UserError) else f"Client {client.name}: {traceback.format_exc()}"
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)

    SuperNode(invitation, "loopback", console.print).serve(answer)


if __name__ == "__main__":
    main()
