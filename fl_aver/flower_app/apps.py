"""The ServerApp and the ClientApp that Flower starts. Both import what they need when they run."""

from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp


def server_app(file: Path) -> ServerApp:
    """`file` is the app's `study.yaml`."""
    app = ServerApp()

    @app.main()
    def _(grid: Grid, _context: Context) -> None:
        from fl_aver.flower_app.simulated import lead

        lead(file, grid)

    return app


class NodeApp(ClientApp):
    """Hands every message on to the ClientApp of the client that it is for."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file

    def __call__(self, message: Message, context: Context) -> Message:
        from fl_aver.flower_app.simulated import play

        return play(self._file, message, context)
