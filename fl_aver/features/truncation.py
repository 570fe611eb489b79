"""Signs of a cut file that FFmpeg passes over, playing what is there."""

from typing import BinaryIO

from fl_aver.features.front_end import BrokenMedia

TRUNCATED = "it is cut short or damaged; copy or download it again"

# A program that writes to a pipe cannot go back to the header, and leaves a huge size there.
UNKNOWN_SIZE = 0x7FFF0000
# Some writers count the RIFF header or a padding byte into the size.
SIZE_SLACK = 44
LARGEST_OGG_PAGE = 65_307


def check_ending(file: BinaryIO, head: bytes, size: int) -> None:
    if head.startswith(b"RIFF"):
        cut = size + SIZE_SLACK < int.from_bytes(head[4:8], "little") + 8 < UNKNOWN_SIZE
    elif head.startswith(b"RF64"):
        cut = size + SIZE_SLACK < int.from_bytes(head[20:28], "little") + 8
    elif head.startswith(b"OggS"):
        file.seek(max(0, size - LARGEST_OGG_PAGE))
        cut = not _ends_with_whole_page(file.read())
    else:
        cut = False
    if cut:
        raise BrokenMedia(TRUNCATED)


def _ends_with_whole_page(tail: bytes) -> bool:
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return False
    body = 27 + page[26]
    return len(page) >= body + sum(page[27:body])


def mp3_states_length(file: BinaryIO, head: bytes) -> bool:
    """Whether the file is an MP3 whose first frame counts the others. Without that, its length is a guess."""
    tag = 0
    if head.startswith(b"ID3"):
        tag = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
    file.seek(tag)
    frame = file.read(44)
    return frame.startswith(b"\xff") and any(mark in frame for mark in (b"Xing", b"Info", b"VBRI"))
