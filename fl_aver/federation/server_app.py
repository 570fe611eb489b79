"""The one ServerApp. It knows its clients only through their messages."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from fl_aver.code_version import code_version, modules_of
from fl_aver.corpus.names import natural
from fl_aver.errors import UserError
from fl_aver.federation.flower.records import Payload, assume_identity
from fl_aver.federation.job import Job
from fl_aver.federation.link import Link, Member, Question
from fl_aver.federation.round import FederatedCohort
from fl_aver.federation.simulation.host import HostGrid
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.hashing import digest
from fl_aver.progress import track
from fl_aver.settings import plain
from fl_aver.training.loop import learner_for
from fl_aver.training.plan import Training
from fl_aver.training.rounds import run_rounds
from fl_aver.training.start import read_start
from fl_aver.training.store import TrainingStore


@dataclass(frozen=True)
class Outcome:
    # With its joint key, by which clients find the model.
    training: Training
    trained: int
    reused: int


def serve(grid: Grid, jobs: Iterable[Job], cache_dir: Path, device: str = "cpu") -> dict[Job, Outcome]:
    """Runs the ServerApp over a study's jobs."""
    outcomes: dict[Job, Outcome] = {}
    app = ServerApp()

    @app.main()
    def main(grid: Grid, _context: Context) -> None:
        # All members are met first, so that from then on a quorum is enough.
        links: dict[Job, Link] = {}
        keys: dict[Training, str] = {}
        for job in dict.fromkeys(jobs):
            question = Question("query.introduce")
            if job.training.init and all(met.training.init != job.training.init for met in links):
                start = read_start(cache_dir, job.training.init)
                question = Question(question.action, {"start": start.classes}, start.tensors)
            links[job] = _meet(grid, replace(job, training=job.keyed(keys)), question)
            if key := links[job].job.training.joint_key:
                keys[job.training] = key
        for job, link in links.items():
            outcomes[job] = _train_together(link, cache_dir, device) if job.joint else _train_apart(link)

    assume_identity()
    app(grid, Context(run_id=1, node_id=1, node_config={}, state=RecordDict(), run_config={}))
    return outcomes


def _meet(grid: Grid, job: Job, question: Question) -> Link:
    def read(node: Member, reply: Payload) -> Member:
        fields = reply.fields
        name, fingerprint = str(fields["name"]), str(fields["fingerprint"])
        return Member(node.node, name, fingerprint, bool(fields["trains"]), bool(fields["validates"]))

    link = Link(grid, job, [Member(node, f"on node {node}") for node in grid.get_node_ids()])
    # Everyone must answer: the members are part of the key, so a study that lacked one could not be resumed with it.
    members = link.patiently(lambda: list(link.ask(question, link.members, read, quorum=1)))
    if not any(member.trains for member in members):
        name = job.training.name
        raise UserError(f"No client has any {name} to train on. Set {name}=none, or check the corpus with `inspect`.")
    link = replace(link, members=sorted(members, key=lambda member: natural(member.name)))
    if not job.joint:
        return link
    return replace(link, job=replace(job, training=replace(job.training, joint_key=_joint_key(link))))


def _train_apart(link: Link) -> Outcome:
    def attempt() -> int:
        replies = link.ask(Question("train.alone"), members, lambda _, reply: bool(reply.fields["trained"]))
        return sum(track(replies, f"Training {link.job.training.name} on each client alone", len(members)))

    members = [member for member in link.members if member.trains]
    trained = link.patiently(attempt)
    return Outcome(link.job.training, trained, len(members) - trained)


def _train_together(link: Link, cache_dir: Path, device: str) -> Outcome:
    training = link.job.training
    store = TrainingStore(cache_dir, str(training.joint_key))
    with store.claimed():
        if not (reused := store.model.exists()):
            learner = learner_for(training, device)
            title = f"Training {training.name} in the federation"
            # Only a simulation may go back several steps, and only if its clients keep no ledger or strategy's state.
            stateful = link.job.privacy.protects or link.job.strategy.has_client_side
            repeatable = isinstance(link.grid, InProcessGrid) and not stateful
            host = link.grid.host_for(link.job) if isinstance(link.grid, HostGrid) else None
            run_rounds(training, learner, FederatedCohort(link, learner, host), store, title, repeatable)
        step, weights = store.result()
        finish = Question("train.finish", {"step": plain(step)}, weights)
        link.patiently(lambda: list(link.ask(finish, link.members, lambda *_: None)))
    return Outcome(training, trained=int(not reused), reused=int(reused))


def _joint_key(link: Link) -> str:
    job = link.job
    # How long the server waits changes no result, and the members are listed by themselves.
    terms = plain(replace(job, federation=replace(job.federation, timeout=1, patience=1, clients=1)))
    named = [*job.strategy.modules, *modules_of(job.federation.mods)]
    code = code_version(type(job.strategy), type(job.privacy), *named, __name__, "fl_aver.federation.client_app")
    # The grid is in the key so that a rehearsal on another runtime really runs.
    return digest(terms, [member.fingerprint for member in link.members], code, type(link.grid).__name__)
