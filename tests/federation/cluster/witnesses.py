"""A branch with pretrained weights, and a mod. Both leave word of the node that they run on."""

import os
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from fl_aver.features.pretrained import pretrained_digest, pretrained_file
from fl_aver.features.spectrogram import Spectrograms
from fl_aver.settings import settings
from tests.tiny import TinyAudio

DOOMED = "second"


def witness(deed):
    if folder := os.environ.get("WITNESS"):
        Path(folder, f"{deed} on {os.environ['NODE']}").touch()


class Shift(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.register_buffer("by", by)

    def forward(self, batch):
        return batch + self.by


@settings
class Shifted(Spectrograms):
    weights: str = ""

    def cut(self, recording):
        witness("features")
        return super().cut(recording)

    def encoder(self, pretrained=True):
        return Shift(load_file(pretrained_file(self.weights))["shift"] if pretrained else torch.zeros(1))

    def weights_digest(self):
        return pretrained_digest(self.weights)


@settings
class Pretrained(TinyAudio):
    weights: str = ""

    def front_end(self):
        return Shifted(weights=self.weights)

    def network(self, classes, pretrained=True):
        network = super().network(classes)
        if pretrained:
            network.body[0].bias.data = load_file(pretrained_file(self.weights))["bias"]
        return network


def stalling_mod(message, context, call_next):
    """The doomed node is to be killed when it has trained a client, and has not yet answered."""
    reply = call_next(message, context)
    witness("training")
    if os.environ.get("NODE") == DOOMED and message.content["config"]["server-round"] > 1:
        witness("stalled")
        time.sleep(600)
    return reply
