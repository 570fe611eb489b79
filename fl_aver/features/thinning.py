"""Decodes no more of an H.264 track than the frames that will be chosen depend on."""

from collections.abc import Iterator

import av

from fl_aver.features.signals import slot_of

_IDR_SLICE = 5
# Packets come out of order by far fewer steps than this.
_REMEMBERED_SLOTS = 64


class Slots:
    """Chooses frames as `spaced` does, and can tell before a frame is decoded that it will not be chosen."""

    def __init__(self, every: float) -> None:
        self._every, self._last = every, -1
        self._origin: float | None = None
        self._earliest: dict[int, float] = {}

    def may_choose(self, due: float) -> bool:
        """To be asked with each packet's time of showing, in the order of decoding."""
        if self._origin is None:
            return True
        slot = slot_of(due - self._origin, self._every)
        self._earliest[slot] = min(due, self._earliest.get(slot, due))
        self._earliest.pop(slot - _REMEMBERED_SLOTS, None)
        return self._earliest[slot] == due

    def chooses(self, time: float) -> bool:
        """To be asked with each decoded frame's time, in the order of showing."""
        self._origin = time if self._origin is None else self._origin
        last, self._last = self._last, max(self._last, slot_of(time - self._origin, self._every))
        return self._last > last


class ThinningDecoder:
    def __init__(self, track: av.VideoStream) -> None:
        self._track = track
        setup = track.cctx.extradata or b""
        self._four_byte_lengths = len(setup) > 4 and setup[0] == 1 and setup[4] & 3 == 3
        # Their frames are not chosen, but a later one may refer to them.
        self._held: list[av.Packet] = []

    def decode(self, packet: av.Packet | None, needed: bool) -> Iterator[av.VideoFrame]:
        if packet and not needed and not packet.is_keyframe:
            self._held.append(packet)
            return
        held, self._held = self._held, []
        if held and packet and not self._starts_afresh(packet):
            self._track.cctx.skip_frame = "NONREF"
            for earlier in held:
                yield from self._track.decode(earlier)
            self._track.cctx.skip_frame = "DEFAULT"
        yield from self._track.decode(packet)

    def _starts_afresh(self, packet: av.Packet) -> bool:
        """Only an IDR picture ends all references. A key frame may also be a point from which the picture recovers."""
        data, position = bytes(packet) if packet.is_keyframe and self._four_byte_lengths else b"", 0
        while position + 4 < len(data):
            if data[position + 4] & 31 == _IDR_SLICE:
                return True
            position += 4 + int.from_bytes(data[position : position + 4])
        return False
