"""The one ClientApp. Every runtime runs this, and it sends nothing but what is written here."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from time import perf_counter
from typing import Any

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_aver.federation.flower.records import Payload, pack, tensors_of, text_of
from fl_aver.federation.job import Job
from fl_aver.federation.mods import inside_mods
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection import releases
from fl_aver.federation.protection.differential import DifferentialPrivacy
from fl_aver.federation.protection.masking_client import masked_answer
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.federation.request import Request
from fl_aver.federation.strategies.sides import ClientRound
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.federation.updates import EXTRA, compress
from fl_aver.tensors import under_prefix, with_prefix
from fl_aver.training.client import Client
from fl_aver.training.start import Start
from fl_aver.training.store import PrivateStore


@lru_cache(maxsize=16)
def job_and_fields(text: str) -> tuple[Job, Mapping[str, Any]]:
    """All clients of a round get one text, and checking it takes longer than a small client's training."""
    fields = json.loads(text)
    return _job(json.dumps(fields["job"])), fields


@lru_cache(maxsize=16)
def _job(text: str) -> Job:
    """One object from round to round, which caches find by identity."""
    return Job(**json.loads(text))


def forget_jobs() -> None:
    """A job holds its classes, and in a notebook those may have been defined anew under the same names."""
    job_and_fields.cache_clear()
    _job.cache_clear()


def introduce(request: Request) -> Payload:
    client, training = request.client, request.job.training
    if "start" in request.fields:
        Start(request.weights, request.fields["start"]).keep(client.workspace.cache_dir)
    # A client that conceals what it holds always takes part, if only with noise.
    conceals = request.job.privacy.conceals
    has = client.shares if request.job.joint else client.holds
    fields = {
        "name": client.name,
        # It stays on the machine in a simulation, and a real site keys it with a secret.
        "fingerprint": f"{client.fingerprint(training)} {client.update_scale}",
        "trains": conceals or has(training, "train"),
        "validates": not conceals and has(training, "validation"),
    }
    return Payload(fields, {})


def measure(request: Request) -> Payload:
    return Payload({}, request.client.measure(request.job.training, request.step, request.weights))


def train(request: Request) -> Payload:
    client, job, step = request.client, request.job, request.step
    shared = {name: array for name, array in request.weights.items() if not name.startswith(f"{EXTRA}/")}
    received, config = under_prefix(EXTRA, request.weights), request.fields.get("config", {})
    plain_mean = type(job.strategy) is Strategy and not (job.federation.mods or job.privacy.protects)
    local = ClientRound(client, job.training, step, shared, received, config, _stays_on_gpu=plain_mean)
    # The state of the last round whose update the server used. A later one may have been lost on the way.
    used = request.fields.get("used")
    if used is not None:
        local.state = _states(request).after(used)
    if job.federation.mods:
        update = inside_mods(job.federation.mods, job.strategy.train, local, request.context)
    else:
        update = job.strategy.train(local)
    if used is not None and (local.state or _states(request).folder.exists()):
        _states(request).keep(replace(step, best=used), local.state)
    metrics = dict(update.metrics)
    fields = {"loss": metrics.pop("loss"), "examples": int(update.examples)} | ({"metrics": metrics} if metrics else {})
    change = compress(update.change, job.federation.upload, client.learner(job.training).parameters.keys())
    return Payload(fields, change | with_prefix(EXTRA, {name: np.asarray(a) for name, a in update.extra.items()}))


def _states(request: Request) -> PrivateStore:
    return PrivateStore(request.client.private_store(request.job.training).folder.with_suffix(".strategy"))


def validate(request: Request) -> Payload:
    return Payload({"validation": request.client.validate(request.job.training, request.step, request.weights)}, {})


def finish(request: Request) -> Payload:
    request.client.finish(request.job.training, request.step, request.weights)
    if request.job.privacy.protects:
        request.ledger.drop_answers()
    if request.job.strategy.has_client_side:
        shutil.rmtree(_states(request).folder, ignore_errors=True)
    return Payload({}, {})


def train_alone(request: Request) -> Payload:
    client, training = request.client, request.job.training
    if not request.job.privacy.conceals:
        return Payload({"trained": client.train_alone(training)}, {})
    # The answer must not depend on whether there was any data to train on.
    folder = client.store(training).folder
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with request.hiding_failure():
        client.train_alone(training)
    return Payload({"trained": is_new}, {})


def term(request: Request, summands: int) -> Payload:
    """A client's part in a sum that the server gets only if it has at least `summands` terms."""
    if isinstance(privacy := request.job.privacy, DifferentialPrivacy):
        return Payload({}, releases.release(request, privacy, summands if privacy.shares_noise else 1))
    handlers = {"statistics": measure, "change": train, "validation": validate}
    if not privacy.masks or request.fields["kind"] not in handlers:
        raise Withheld("It knows no such sum in this study.")
    return handlers[request.fields["kind"]](request)


def contribute(request: Request) -> Payload:
    return masked_answer(request, term) if request.job.privacy.masks else term(request, 1)


def client_app(open_client: Callable[[Context], Client], safeguards: Safeguards | None = None) -> ClientApp:
    """A real site gives its `safeguards`, which then hold for every message."""

    def request_of(message: Message, context: Context, shares: bool) -> Request:
        job, fields = job_and_fields(text_of(message))
        if shares and not (job.joint and job.training.branch.federates and job.training.joint_key):
            raise PermissionError(f"Nothing of this {job.training.name} branch may leave the client.")
        if safeguards:
            safeguards.minimum.check(job)
        return Request(open_client(context), job, fields, tensors_of(message), safeguards, context)

    def answering(handle: Callable[[Request], Payload], shares: bool = False) -> Callable[[Message, Context], Message]:
        def answer(message: Message, context: Context) -> Message:
            start, request = perf_counter(), request_of(message, context, shares)
            protects = request.job.privacy.protects
            if protects and handle in (measure, train, validate):
                raise Withheld("In this study it sends nothing but its terms of protected sums.")
            reply = handle(request)
            # The time that a client takes tells how much data it has.
            timing = {} if protects else {"seconds": perf_counter() - start}
            return Message(pack(reply.fields | timing, reply.tensors), reply_to=message)

        return answer

    app = ClientApp()
    app.query("introduce")(answering(introduce))
    app.query("statistics")(answering(measure, shares=True))
    app.train()(answering(train, shares=True))
    app.evaluate()(answering(validate, shares=True))
    app.train("contribute")(answering(contribute, shares=True))
    app.train("finish")(answering(finish, shares=True))
    app.train("alone")(answering(train_alone))
    return app
