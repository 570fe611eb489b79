"""The mathematics of secure aggregation, on the primitives of the `cryptography` package.

Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving Machine Learning", with the sparse graph of
SecAgg+ (Bell et al., "Secure Single-Server Aggregation with (Poly)Logarithmic Overhead").
"""

import hashlib
import math
import secrets
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

# Of a key, a seed and a share of one.
SECRET_BYTES = 32
# A share and a part of the blinding secret, with the tag that authenticates them.
ENVELOPE_BYTES = 2 * SECRET_BYTES + 16
_PRIME = 2**255 - 19
# Small enough to stay in the processor's cache.
_CHUNK_BYTES = 1 << 18


def apply_masks(words: np.ndarray, added: Iterable[bytes], subtracted: Iterable[bytes]) -> None:
    """A mask is the ChaCha20 key stream of its seed. A seed makes one mask only, so the nonce is fixed."""
    streams = [
        (operation, Cipher(algorithms.ChaCha20(seed, bytes(16)), None).encryptor())
        for operation, seeds in ((np.add, added), (np.subtract, subtracted))
        for seed in seeds
    ]
    size = _CHUNK_BYTES // words.itemsize
    for start in range(0, len(words), size):
        part = words[start : start + size]
        zeros = bytes(part.nbytes)
        for operation, stream in streams:
            operation(part, np.frombuffer(stream.update(zeros), words.dtype), out=part)


def neighbours(own: int, keys: Sequence[bytes]) -> list[int]:
    """The places of the clients that share a mask with the one at `own`.

    All stand in a ring, in an order that everyone's keys decide, and each has those nearest to it: all of up to 21
    clients, and 28 of 100.
    """
    everyone = hashlib.sha256(b"".join(keys)).digest()
    ring = sorted(range(len(keys)), key=lambda place: hashlib.sha256(everyone + keys[place]).digest())
    reach, start = 2 * math.ceil(math.log2(len(keys))), ring.index(own)
    return sorted({ring[(start + offset) % len(ring)] for offset in range(-reach, reach + 1)} - {own})


def new_seed() -> bytes:
    return secrets.randbelow(_PRIME).to_bytes(SECRET_BYTES)


def split(seed: bytes, count: int, threshold: int) -> list[bytes]:
    """Shamir's sharing: any `threshold` of the `count` shares give the seed, and fewer say nothing of it."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(seed)]
    shares = []
    for x in range(1, count + 1):
        y = 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append((y % _PRIME).to_bytes(SECRET_BYTES))
    return shares


def recover(shares: Mapping[int, Sequence[bytes]]) -> list[bytes]:
    """Several seeds at once. `shares` has, by a holder's place, its share of each."""
    xs = [place + 1 for place in shares]
    factors = [
        math.prod(other for other in xs if other != x)
        * pow(math.prod(other - x for other in xs if other != x), -1, _PRIME)
        for x in xs
    ]
    return [
        (sum(f * int.from_bytes(y) for f, y in zip(factors, ys, strict=True)) % _PRIME).to_bytes(SECRET_BYTES)
        for ys in zip(*shares.values(), strict=True)
    ]


def as_rows(items: Iterable[bytes]) -> np.ndarray:
    return np.stack([np.frombuffer(item, np.uint8) for item in items])


def from_rows(rows: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in rows]
