"""The one ClientApp. Every runtime runs this, and it sends nothing but what is written here."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_aver.federation.job import Job
from fl_aver.federation.updates import change_between, compress
from fl_aver.federation.wire import Payload, pack, unpack
from fl_aver.tensors import Tensors
from fl_aver.training.client import Client
from fl_aver.training.plan import Step


@dataclass(frozen=True)
class Request:
    client: Client
    job: Job
    fields: dict[str, Any]
    weights: Tensors

    @property
    def step(self) -> Step:
        return Step(**self.fields["step"])


def introduce(request: Request) -> Payload:
    client, training = request.client, request.job.training
    fields = {
        "name": client.name,
        "fingerprint": f"{client.fingerprint(training)} {client.update_scale}",
        "trains": client.holds(training, "train"),
        "validates": client.holds(training, "validation"),
    }
    return Payload(fields, {})


def measure(request: Request) -> Payload:
    return Payload({}, request.client.measure(request.job.training, request.step, request.weights))


def train(request: Request) -> Payload:
    client, job = request.client, request.job
    weights, loss, examples = client.train(job.training, request.step, request.weights)
    change = change_between(request.weights, weights, client.update_scale)
    parameters = {name for name, _ in client.learner(job.training).network.named_parameters()}
    return Payload({"loss": loss, "examples": examples}, compress(change, job.federation.upload, parameters))


def validate(request: Request) -> Payload:
    return Payload({"validation": request.client.validate(request.job.training, request.step, request.weights)}, {})


def finish(request: Request) -> Payload:
    request.client.finish(request.job.training, request.step, request.weights)
    return Payload({}, {})


def train_alone(request: Request) -> Payload:
    return Payload({"trained": request.client.train_alone(request.job.training)}, {})


def client_app(open_client: Callable[[Context], Client]) -> ClientApp:
    def answering(handle: Callable[[Request], Payload], shares: bool = False) -> Callable[[Message, Context], Message]:
        def answer(message: Message, context: Context) -> Message:
            start = perf_counter()
            fields, weights = unpack(message)
            job = Job(**fields["job"])
            if shares and not (job.training.branch.federates and job.training.joint_key):
                raise PermissionError(f"Nothing of this {job.training.name} branch may leave the client.")
            reply = handle(Request(open_client(context), job, fields, weights))
            return Message(pack({**reply.fields, "seconds": perf_counter() - start}, reply.tensors), reply_to=message)

        return answer

    app = ClientApp()
    app.query("introduce")(answering(introduce))
    app.query("statistics")(answering(measure, shares=True))
    app.train()(answering(train, shares=True))
    app.evaluate()(answering(validate, shares=True))
    app.train("finish")(answering(finish, shares=True))
    app.train("alone")(answering(train_alone))
    return app
