"""A tiny federation, taken apart so that tests can step it and tamper with its replies."""

from flwr.app import Message

from fl_aver.federation.flower.records import pack, unpack
from fl_aver.federation.server_app import serve
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.study.jobs import plan_jobs
from fl_aver.study.preparation import populate, prepare_corpus
from fl_aver.training.client_state import Workspace


class Rig:
    def __init__(self, study):
        self.workspace = Workspace(study.cache_dir, "cpu")
        population = populate(study, prepare_corpus(study, self.workspace), self.workspace)
        self.clients = population.clients
        self.job = next(jobs[0] for place, jobs in plan_jobs(study, population.classes, 1).items() if jobs[0].joint)
        self.initial = self.clients[0].learner(self.job.training).initial

    def train(self, grid=None):
        """The finished training, with its key."""
        return serve(grid or InProcessGrid(self.clients), [self.job], self.workspace.cache_dir)[self.job].training


class TamperingGrid(InProcessGrid):
    """`tamper(client, request, reply)` may change a reply's payload in place, or return False to lose it."""

    def __init__(self, clients, tamper, backwards=False):
        super().__init__(clients)
        self.tamper, self.backwards = tamper, backwards

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for message in messages:
            (reply,) = super().send_and_receive([message])
            fields, tensors = unpack(reply)
            payload = unpack(reply)._replace(fields=fields, tensors={k: v.copy() for k, v in tensors.items()})
            if self.tamper(self.clients[message.metadata.dst_node_id].name, message, payload) is not False:
                replies.append(Message(pack(*payload), reply_to=message))
        return replies[::-1] if self.backwards else replies
