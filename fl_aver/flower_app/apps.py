"""The ServerApp and the ClientApp that Flower starts. `file` is the app's `study.yaml`."""

from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fl_aver.api import REPORT
from fl_aver.flower_app import simulated, sites
from fl_aver.flower_app.project import enter_study, sites_of
from fl_aver.results.console import print_run


def server_app(file: Path) -> ServerApp:
    app = ServerApp()

    @app.main()
    def _(grid: Grid, _context: Context) -> None:
        study, names = enter_study(file), sites_of(file)
        run = sites.lead(grid, study, names) if names else simulated.lead(grid, study)
        print_run(run)
        print(f"Report: {run.folder.resolve() / REPORT}")

    return app


class NodeApp(ClientApp):
    """Hands every message on to the ClientApp of the site or the simulated client that it is for."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file

    def __call__(self, message: Message, context: Context) -> Message:
        # A node with recordings of its own is a site, whatever the app says.
        if "site" in context.node_config or sites_of(self._file):
            return sites.answer(message, context)
        return simulated.play(self._file, message, context)
