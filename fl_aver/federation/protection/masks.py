"""The generator of SecAgg+'s masks.

Flower's own folds a seed to 32 bits for the Mersenne Twister, so a server could try every mask.
"""

import hashlib
import math
from importlib import import_module

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

_FLOWERS_SIDES = (
    "flwr.client.mod.secure_aggregation.secaggplus_mod",
    "flwr.server.workflow.secure_aggregation.secaggplus_workflow",
)


def expand(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    """ChaCha20's key stream as 32-bit numbers. A seed makes one mask only, so the nonce is fixed."""
    stream = Cipher(algorithms.ChaCha20(hashlib.sha256(seed).digest(), bytes(16)), None).encryptor()
    words = (np.frombuffer(stream.update(bytes(4 * math.prod(shape))), "<u4").reshape(shape) for shape in shapes)
    # Flower allows only powers of two.
    return [part.astype(np.int64) & (modulus - 1) for part in words]


def replace_flowers_generator() -> None:
    """For the whole process, since Flower has no setting for it and clients answer in several threads."""
    for side in map(import_module, _FLOWERS_SIDES):
        if "pseudo_rand_gen" not in vars(side):
            raise ImportError(f"{side.__name__} makes its masks in a way that fl-aver does not know.")
        vars(side)["pseudo_rand_gen"] = expand
