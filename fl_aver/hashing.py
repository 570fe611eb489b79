"""Stable keys, and the random streams that derive from them."""

import hashlib
import json
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """A short key of JSON data that is the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)


def random_stream(*parts: object) -> np.random.Generator:
    """An independent stream for each purpose, as in `random_stream("shuffle", seed, fold, client, round)`."""
    return np.random.default_rng(derive_seed(*parts))
