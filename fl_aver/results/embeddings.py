"""A sample of each network's last hidden layer, as one safetensors file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import save

from fl_aver.files import replacing
from fl_aver.results.tables import encodable

_NAMES = ["branch", "arm", "label", "utterance"]


def no_embeddings() -> pd.DataFrame:
    return pd.DataFrame(columns=[*_NAMES, "vector"])


def as_stored(table: pd.DataFrame) -> pd.DataFrame:
    """Rounded as the file will be, so that a later report draws the same."""
    if table.empty:
        return no_embeddings()
    largest = np.finfo(np.float16).max
    vectors = [np.ravel(one).clip(-largest, largest).astype(np.float16).astype(np.float32) for one in table["vector"]]
    return pd.DataFrame({**{name: [encodable(str(one)) for one in table[name]] for name in _NAMES}, "vector": vectors})


def write_embeddings(path: Path, table: pd.DataFrame) -> None:
    """Vectors differ in length between branches, so they are stored end to end."""
    vectors = list(table["vector"])
    tensors = {"values": np.concatenate(vectors).astype(np.float16), "ends": np.cumsum(list(map(len, vectors)))}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {name: json.dumps(list(table[name])) for name in _NAMES}))


def read_embeddings(path: Path) -> pd.DataFrame:
    with safe_open(path, framework="numpy") as file:
        names = {name: json.loads(file.metadata()[name]) for name in _NAMES}
        vectors = np.split(file.get_tensor("values").astype(np.float32), file.get_tensor("ends")[:-1])
    return pd.DataFrame({**names, "vector": vectors})
