"""A client's side of a masked sum. It checks what the server asks, and answers each of four stages once, in order.

1. `keys`: a new public key.
2. `shares`: for each client, an envelope that only that one can open, with a share of the seed of its own mask.
3. `vector`: its term, plus its own mask, plus or minus a mask for each neighbour. Those cancel in the sum.
4. `unmask`: the shares that it holds, with which the server takes the own masks off the sum.

The pairs' masks are never disclosed. If a client leaves before its vector has arrived, the others start again.
"""

import hashlib
from collections.abc import Callable
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from flwr.app import ConfigRecord

from fl_aver.federation.flower.records import Payload
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection import masks
from fl_aver.federation.protection.fixed_point import format_for
from fl_aver.federation.protection.masks import SECRET_BYTES, as_rows, from_rows
from fl_aver.federation.protection.secure import FEWEST_CLIENTS, MOST_CLIENTS
from fl_aver.federation.protection.summands import Blinding, as_term
from fl_aver.federation.request import Request
from fl_aver.hashing import digest, random_stream

STAGES = ("keys", "shares", "vector", "unmask")
ENVELOPES = "masking/envelopes"
NO_KEYS = "It has no keys for this sum. It may have been restarted."
_STATE = "masked sum"
# The blinding factor lies between these powers of two.
_FACTOR_EXPONENTS = (0, 8)

# Gives the client's open reply. It is told the fewest terms that the sum will have.
Answer = Callable[[Request, int], Payload]


def masked_answer(request: Request, answer: Answer) -> Payload:
    stage, records = request.fields["stage"], request.context.state
    # It is put back only after a good answer, so no masks are ever used twice.
    state: Any = records.pop(_STATE, None)
    if stage == "keys":
        state = ConfigRecord({"question": request.question})
    elif state is None or (state["question"], state["next"]) != (request.question, stage):
        raise Withheld(NO_KEYS)
    if stage == "unmask":
        request.ledger.bind(request.fields["kind"], _topic(request), state["seats"])
        return Payload({}, {"shares": as_rows(state["shares"])})
    if stage == "vector":
        reply = _vector(request, state, answer)
    else:
        reply = _key(request, state) if stage == "keys" else _shares(request, state)
    state["next"] = STAGES[STAGES.index(stage) + 1]
    records[_STATE] = state
    return reply


def _topic(request: Request) -> str:
    """A training's stages sum the same features, so two of them can be subtracted like two answers to one question."""
    return digest(request.job.training.joint_key) if request.fields["kind"] == "statistics" else request.question


def _key(request: Request, state: Any) -> Payload:
    clients, threshold = request.fields["clients"], request.fields["threshold"]
    if not (FEWEST_CLIENTS <= clients <= MOST_CLIENTS and clients / 2 < threshold <= clients):
        raise Withheld(f"A sum of {threshold} of {clients} clients would not hide this one.")
    key = X25519PrivateKey.generate()
    state.update({"key": key.private_bytes_raw(), "clients": clients, "threshold": threshold})
    fellows = request.ledger.fellows(request.fields["kind"], _topic(request))
    return Payload({"fellows": fellows}, {"key": as_rows([key.public_key().public_bytes_raw()])})


def _shares(request: Request, state: Any) -> Payload:
    key, seats = X25519PrivateKey.from_private_bytes(state.pop("key")), request.fields["seats"]
    keys = from_rows(request.weights["keys"])
    if not state["threshold"] <= len(keys) == len(set(keys)) == len(set(seats)) == len(seats) <= state["clients"]:
        raise Withheld(f"A sum of these {len(keys)} clients would not hide this one.")
    own = keys.index(key.public_key().public_bytes_raw())
    # Clients that were told of other fellows, or on other terms, get other secrets, and cannot open the envelopes.
    told = digest(request.question, seats, state["threshold"], request.fields["blinded"]).encode() + b"".join(keys)
    salt = hashlib.sha256(told).digest()
    shared = (key.exchange(X25519PublicKey.from_public_bytes(other)) for other in keys)
    pairs = [HKDF(hashes.SHA256(), 2 * SECRET_BYTES, salt, None).derive(secret) for secret in shared]
    seed, near = masks.new_seed(), masks.neighbours(own, keys)
    state.update({"own": own, "seats": seats, "blinded": request.fields["blinded"], "seed": seed})
    state.update({"near": near, "pairs": pairs})
    # The same clients always get the same factor, so many rounds tell no more of it than one.
    part = bytes(SECRET_BYTES)
    if state["blinded"]:
        part = hashlib.sha256(digest("factor", request.secret, request.fields["kind"], seats).encode()).digest()
    shares = masks.split(seed, len(keys), state["threshold"])
    envelopes = (_cipher(p).encrypt(own.to_bytes(12), s + part, None) for p, s in zip(pairs, shares, strict=True))
    return Payload({}, {"envelopes": as_rows(envelopes)})


def _vector(request: Request, state: Any, answer: Answer) -> Payload:
    kind, own, pairs, weights = request.fields["kind"], state["own"], state.pop("pairs"), dict(request.weights)
    try:
        sealed = enumerate(zip(pairs, from_rows(weights.pop(ENVELOPES)), strict=True))
        opened = [_cipher(pair).decrypt(sender.to_bytes(12), envelope, None) for sender, (pair, envelope) in sealed]
    except InvalidTag as error:
        raise Withheld("Another client's share for it is damaged, or belongs to another sum.") from error
    state["shares"] = [each[:SECRET_BYTES] for each in opened]
    blinding = None
    if state["blinded"]:
        common = random_stream([each[SECRET_BYTES:].hex() for each in opened])
        dither = random_stream("dither", request.secret, kind, request.step.number)
        blinding = Blinding(2 ** common.uniform(*_FACTOR_EXPONENTS), dither)
    term = as_term(kind, answer(request.given(weights), state["threshold"]), weights, blinding)
    words, seeds = format_for(kind).encode(term), {place: pairs[place][SECRET_BYTES:] for place in state["near"]}
    added = [state.pop("seed"), *(seed for place, seed in seeds.items() if place > own)]
    masks.apply_masks(words, added, [seed for place, seed in seeds.items() if place < own])
    return Payload({"layout": {name: array.shape for name, array in term.items()}}, {"vector": words})


def _cipher(pair: bytes) -> ChaCha20Poly1305:
    """Each of the two seals one envelope with it, and the sender's place is the nonce."""
    return ChaCha20Poly1305(pair[:SECRET_BYTES])
