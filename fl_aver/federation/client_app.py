"""The one ClientApp. Every runtime runs this, and it sends nothing but what is written here."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from time import perf_counter
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_aver.federation.flower.records import Payload, pack, tensors_of, text_of
from fl_aver.federation.job import Job
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.federation.request import Request
from fl_aver.federation.updates import change_between, compress
from fl_aver.training.client import Client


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
    # A client that conceals what it holds always takes part, if only with noise.
    conceals = request.job.privacy.conceals
    fields = {
        "name": client.name,
        # It stays on the machine in a simulation, and a real site keys it with a secret.
        "fingerprint": f"{client.fingerprint(training)} {client.update_scale}",
        "trains": conceals or client.holds(training, "train"),
        "validates": not conceals and client.holds(training, "validation"),
    }
    return Payload(fields, {})


def measure(request: Request) -> Payload:
    return Payload({}, request.client.measure(request.job.training, request.step, request.weights))


def train(request: Request) -> Payload:
    client, job = request.client, request.job
    weights, loss, examples = client.train(job.training, request.step, request.weights)
    change = change_between(request.weights, weights, client.update_scale)
    parameters = client.learner(job.training).parameters.keys()
    return Payload({"loss": loss, "examples": examples}, compress(change, job.federation.upload, parameters))


def validate(request: Request) -> Payload:
    return Payload({"validation": request.client.validate(request.job.training, request.step, request.weights)}, {})


def finish(request: Request) -> Payload:
    request.client.finish(request.job.training, request.step, request.weights)
    if request.job.privacy.protects:
        request.ledger.drop_answers()
    return Payload({}, {})


def train_alone(request: Request) -> Payload:
    client, training = request.client, request.job.training
    if not request.job.privacy.conceals:
        return Payload({"trained": client.train_alone(training)}, {})
    # The answer must not depend on whether there was any data to train on.
    folder = client.store(training).folder
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    client.train_alone(training)
    return Payload({"trained": is_new}, {})


def client_app(open_client: Callable[[Context], Client], safeguards: Safeguards | None = None) -> ClientApp:
    """A real site gives its `safeguards`, which then hold for every message."""

    def request_of(message: Message, context: Context, shares: bool) -> Request:
        job, fields = job_and_fields(text_of(message))
        if shares and not (job.joint and job.training.branch.federates and job.training.joint_key):
            raise PermissionError(f"Nothing of this {job.training.name} branch may leave the client.")
        if safeguards:
            safeguards.minimum.check(job)
        return Request(open_client(context), job, fields, tensors_of(message), safeguards)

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

    def contribute(message: Message, context: Context) -> Message:
        request = request_of(message, context, shares=True)
        if not request.job.privacy.masks:
            return Message(pack({}, request.job.privacy.contribution(request, 1)), reply_to=message)

        from fl_aver.federation.protection.masking_client import masked_answer

        return Message(masked_answer(request, message, context), reply_to=message)

    app = ClientApp()
    app.query("introduce")(answering(introduce))
    app.query("statistics")(answering(measure, shares=True))
    app.train()(answering(train, shares=True))
    app.evaluate()(answering(validate, shares=True))
    app.train("contribute")(contribute)
    app.train("finish")(answering(finish, shares=True))
    app.train("alone")(answering(train_alone))
    return app
