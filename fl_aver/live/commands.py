"""The `fl-aver live` command. It imports what it needs when it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

from fl_aver.inference.commands import limit_numpy_threads
from fl_aver.inference.packages import needing
from fl_aver.live.limits import LONGEST_SECONDS


def live(
    model: Annotated[Path, typer.Argument(help="A run folder, its model/ folder, or an export.")],
    client: Annotated[str | None, typer.Option(help="Whose model, where clients have their own.")] = None,
    samples: Annotated[Path, typer.Option(help="The folder that 'Save as' fills.")] = Path("data/live"),
    seconds: Annotated[
        float, typer.Option(min=1, max=LONGEST_SECONDS, help="How far back a reading or a sample reaches.")
    ] = 3.0,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
    threads: Annotated[int, typer.Option(min=1, help="Threads for the model.")] = 1,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Serve a local page that reads a camera, a file or the screen."""
    limit_numpy_threads(threads)
    with needing("The live page", otherwise=", or fastapi, uvicorn and pillow alone"):
        from fl_aver.inference.predictor import load_model
        from fl_aver.live.app import create_app
        from fl_aver.live.samples import Samples
        from fl_aver.live.server import listening, serve

    store = Samples(samples)
    with listening(port) as listener:
        predictor = load_model(model, client, threads=threads)
        url = "http://{}:{}/".format(*listener.getsockname())
        app = create_app(predictor, store, seconds)
        print(f"Live page: {url} (Ctrl+C stops it)\nSamples that you save go to {store.root}", flush=True)
        if browser:
            typer.launch(url)
        serve(app, listener)
