"""A grid that keeps what it carries, and can lose replies."""

from fl_aver.federation.client_app import client_app
from fl_aver.federation.flower.records import fields_of, unpack
from fl_aver.federation.simulation.inprocess import InProcessGrid


class Interruption(Exception):
    pass


def stage_of(message):
    return fields_of(message).get("stage")


class Wiretap(InProcessGrid):
    """`loses(client, request)` says whether the client's reply is lost. It may also raise."""

    def __init__(self, clients, loses=lambda *_: False, safeguards=None):
        super().__init__(clients)
        self.loses, self.heard = loses, []
        self.apps = {
            node: client_app(lambda _, client=client: client, safeguards and safeguards(client.name))
            for node, client in self.clients.items()
        }

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for message in messages:
            node = message.metadata.dst_node_id
            reply = self.apps[node](message, self.contexts[node])
            self.heard.append((self.clients[node].name, message, unpack(reply)))
            if not self.loses(self.clients[node].name, message):
                replies.append(reply)
        return replies
