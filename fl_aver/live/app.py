"""The page's routes. The page asks for a reading only once it has the last one, so nothing can queue."""

import asyncio
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from starlette.types import ASGIApp

from fl_aver.corpus.names import printable
from fl_aver.errors import UserError
from fl_aver.inference.predictor import Predictor
from fl_aver.live.capture import Capture
from fl_aver.live.guard import Guard, refusal
from fl_aver.live.limits import LARGEST_SIDE, TICK_SECONDS
from fl_aver.live.person import Person
from fl_aver.live.reading import Moment, Words, hear, read, shows_somebody
from fl_aver.live.samples import AlreadySaved, NoSuchSample, Samples
from fl_aver.live.training import Training, training_on

_PAGE = Path(__file__).with_name("page")
# Windows takes these from its registry, where JavaScript is often plain text, and a browser will not run that.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATUSES: dict[type, int] = {NoSuchSample: 404, AlreadySaved: 409}


class LabelledCapture(Capture):
    speaker: str
    emotion: str


class PersonalMoment(Moment):
    person: Person | None = None
    # The `id` of the model that the person was enrolled with.
    model: str = ""


class Worker:
    """Does one job at a time, and turns the others away: from a second tab, say."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._busy = asyncio.Lock()

    async def run[T](self, job: Callable[[], T]) -> T:
        if self._busy.locked():
            raise HTTPException(429, "The model is busy, so this was dropped.")
        async with self._busy:
            return await asyncio.wrap_future(self._thread.submit(job))


def create_app(predictor: Predictor, samples: Samples, seconds: float) -> ASGIApp:
    # FastAPI's own documentation pages load scripts from outside.
    app = FastAPI(openapi_url=None)
    reader, listener = Worker(), Worker()
    saving = threading.Lock()
    # Tells the page that the server was restarted, perhaps with another model.
    model_id = secrets.token_hex(8)
    page = {path.name: path for path in _PAGE.iterdir() if path.suffix in _TYPES}
    for kind in (UserError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _explain)

    @app.get("/api/model")
    async def model() -> dict[str, Any]:
        protocol = predictor.bundle.provenance.get("protocol", {})
        return {
            "id": model_id,
            "classes": predictor.classes,
            "modalities": predictor.modalities,
            "client": predictor.client if predictor.bundle.personal else None,
            "corpus": protocol.get("corpus"),
            "synthetic": protocol.get("synthetic", False),
            "seconds": seconds,
            "tick": TICK_SECONDS,
            "largest_side": LARGEST_SIDE,
            "folder": printable(str(samples.root)),
        }

    @app.post("/api/reading")
    async def reading(moment: PersonalMoment) -> dict[str, Any]:
        personal = moment.person.reader(predictor) if moment.person and moment.model == model_id else predictor
        return {**await reader.run(lambda: read(personal, moment)), "model": model_id}

    @app.post("/api/enrolment")
    def enrolment(clips: list[Moment]) -> Person:
        return Person.enrolled_from(predictor, clips)

    @app.post("/api/words")
    async def words(capture: Capture) -> Words:
        return await listener.run(lambda: hear(predictor, capture))

    @app.get("/api/samples")
    def saved() -> list[dict[str, str]]:
        return samples.listed()

    @app.get("/api/training")
    def training() -> Training:
        return training_on(samples)

    @app.post("/api/samples/check", status_code=204)
    def check(capture: Capture) -> None:
        """Refuses what training would leave out."""
        samples.refuse_copy(capture)
        if not shows_somebody(predictor, capture):
            raise UserError("There is no voice and no face in these seconds, so training would leave them out.")

    @app.post("/api/samples", status_code=201)
    def save(capture: LabelledCapture) -> dict[str, str]:
        with saving:
            check(capture)
            return samples.save(capture.speaker, capture.emotion, capture)

    @app.get("/api/samples/{name}")
    def play(name: str) -> FileResponse:
        return FileResponse(samples.file(name), media_type="video/mp4")

    @app.delete("/api/samples/{name}", status_code=204)
    def delete(name: str) -> None:
        samples.delete(name)

    @app.get("/")
    @app.get("/{name}")
    def static(name: str = "index.html") -> FileResponse:
        if name not in page:
            raise HTTPException(404)
        return FileResponse(page[name], media_type=_TYPES[page[name].suffix])

    return Guard(app)


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(422, f"Bad {'.'.join(map(str, first['loc']))}: {first['msg']}.")
    if isinstance(error, OSError):
        return refusal(500, f"The samples' folder cannot be used: {error.strerror}. Mend that, and try again.")
    return refusal(_STATUSES.get(type(error), 400), str(error))
