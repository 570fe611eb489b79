"""Signs of a cut file that FFmpeg passes over, playing what is there. Each compares stated sizes with the real one."""

import re
from typing import BinaryIO

from fl_aver.features.front_end import BrokenMedia

TRUNCATED = "it is cut short or damaged; copy or download it again"

# A program that writes to a pipe cannot go back to the header, and leaves a huge size there.
UNKNOWN_RIFF_SIZE = 0x7FFF0000
# Some writers count a header, a tag or a padding byte into the size.
SLACK = 128
LARGEST_OGG_PAGE = 65_307
LARGEST_PADDING = 4096


def check_ending(file: BinaryIO, head: bytes, size: int) -> None:
    if head.startswith(b"RIFF"):
        cut = size + SLACK < int.from_bytes(head[4:8], "little") < UNKNOWN_RIFF_SIZE
    elif head.startswith(b"RF64"):
        cut = size + SLACK < int.from_bytes(head[20:28], "little")
    elif head.startswith(b"riff"):
        cut = size + SLACK < int.from_bytes(head[16:24], "little") < 1 << 62
    elif head.startswith(b"OggS"):
        cut = _ogg_is_cut(file, size)
    elif head.startswith(b"\x1a\x45\xdf\xa3"):
        cut = _matroska_is_cut(file, size)
    elif head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        cut = _mp4_is_cut(file, size)
    else:
        cut = _mp3_is_cut(file, head, size)
    if cut:
        raise BrokenMedia(TRUNCATED)


def runs_past_its_header(file: BinaryIO, size: int) -> bool:
    """Whether a WAV's samples go on after their stated end, as when a recorder stopped before it could note it."""
    position = 12
    while len(header := _read(file, position, 8)) == 8:
        length = int.from_bytes(header[4:], "little")
        position += 8 + length + length % 2
        if header.startswith(b"data"):
            # Not every writer pads to an even length.
            return size - position > SLACK and not any(
                _is_no_sound(_read(file, at, LARGEST_PADDING), size - at) for at in (position, position - length % 2)
            )
    return False


def _is_no_sound(rest: bytes, size: int) -> bool:
    is_chunk = re.match(rb"[\w ]{4}", rest) is not None and int.from_bytes(rest[4:8], "little") <= size
    return is_chunk or rest.startswith((b"ID3", b"TAG", b"APETAGEX")) or (size == len(rest) and not any(rest))


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _ogg_is_cut(file: BinaryIO, size: int) -> bool:
    tail = _read(file, max(0, size - LARGEST_OGG_PAGE), LARGEST_OGG_PAGE)
    page = tail[tail.rfind(b"OggS\0") :]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


def _matroska_is_cut(file: BinaryIO, size: int) -> bool:
    """Steps over each element of known size, and into each one that a live recorder left open."""
    position = 0
    while len(header := _read(file, position, 12)) > 1:
        # The leading zeros of an id, and of the size after it, tell how many bytes it has.
        id_bytes = 9 - header[0].bit_length()
        if id_bytes > min(4, len(header) - 1):
            return False
        size_bytes = 9 - header[id_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        length = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown
        position += id_bytes + size_bytes + (0 if length == unknown else length)
        if position > size:
            return True
        if header.startswith(b"\x18\x53\x80\x67") and length != unknown:
            return False  # The segment is whole, and what follows it is not media.
    return False


def _mp4_is_cut(file: BinaryIO, size: int) -> bool:
    position = 0
    while len(header := _read(file, position, 16)) >= 8:
        length = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        position += length
        if length < 8 or position > size:
            # Some phones append data of their own, which is no box.
            return position > size and header[4:8] in (b"moov", b"moof", b"mdat")
    return False


def _mp3_is_cut(file: BinaryIO, head: bytes, size: int) -> bool:
    """Most encoders write the stream's size into its first frame."""
    tag = 0
    if head.startswith(b"ID3"):
        tag = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
    frame = _read(file, tag, 56)
    at = max(frame.find(b"Xing"), frame.find(b"Info"))
    if not frame.startswith(b"\xff") or at < 0 or int.from_bytes(frame[at + 4 : at + 8]) & 3 != 3:
        return False
    stated = int.from_bytes(frame[at + 12 : at + 16])
    return stated > size - tag + SLACK and abs(stated - size) > SLACK
