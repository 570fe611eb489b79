"""MMER's text network: convolutions and an LSTM over word embeddings, concatenated and max-pooled."""

import torch
from torch import Tensor, nn

from fl_aver.features.hashed_words import PADDING, TABLE_ROWS
from fl_aver.models.network import Network

_EMBEDDING = 64
_FILTERS = 96
_SPANS = (1, 3, 5)
_WORD_DROPOUT = 0.1


class CnnLstmNetwork(Network):
    """Reads table rows [N, words, rows of a word]."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.words = nn.Embedding(TABLE_ROWS, _EMBEDDING)
        # Near zero, so that a word which no client has seen says nothing.
        nn.init.normal_(self.words.weight, std=0.01)
        self.word_dropout = nn.Sequential(nn.Dropout1d(_WORD_DROPOUT), nn.Dropout(0.3))
        self.convolutions = nn.ModuleList(nn.Conv1d(_EMBEDDING, _FILTERS, span, padding=span // 2) for span in _SPANS)
        self.lstm = nn.LSTM(_EMBEDDING, _FILTERS, batch_first=True)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear((len(_SPANS) + 1) * _FILTERS, classes)

    def embed(self, windows: Tensor) -> Tensor:
        is_word = (windows[..., :1] != PADDING).float()
        words = self.word_dropout(self.words(windows.long()).sum(dim=2) * is_word)
        phrases = [convolution(words.transpose(1, 2)).transpose(1, 2) for convolution in self.convolutions]
        steps = torch.cat([*phrases, self.lstm(words)[0]], dim=2).relu() * is_word
        return self.dropout(steps.amax(dim=1))
