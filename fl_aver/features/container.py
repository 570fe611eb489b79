"""Opens a media file safely, and reads its packets to the end or says why it cannot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from fl_aver.corpus.defects import defect, unreadable
from fl_aver.features.front_end import BrokenMedia
from fl_aver.features.truncation import TRUNCATED, check_ending, runs_past_its_header

MAX_PIXELS = 8192 * 6144
MAX_CHANNELS = 8
SAMPLE_RATES = range(4_000, 192_001)

# Formats that hold their own media. Playlists, concat scripts and image patterns are left out on purpose.
FORMATS = (
    "aac,ac3,aiff,amr,asf,au,avi,caf,dv,flac,flv,gif,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,w64,wav,wv,"
    "bmp_pipe,jpeg_pipe,pgm_pipe,png_pipe,ppm_pipe,tiff_pipe,webp_pipe"
)
# The formats in which the length is written down. In the others FFmpeg guesses it, or reads it off the last packet.
STATED_LENGTH = {"aiff", "asf", "au", "caf", "flac", "flv", "matroska", "mov", "mxf", "wv"}
# Elsewhere FFmpeg reads in blocks of its own choosing, and calls an intact file's last block corrupt.
PACKETS_HAVE_SIZES = {"avi", "flv", "mov"}
COVER_ART, TILE = Disposition.attached_pic, Disposition.dependent
# Frames depend on each other, so more threads would only hold more of them in memory.
_MOST_THREADS = 4
# Encoder delay and padding make an intact file differ from its stated length.
LENGTH_TOLERANCE = 0.05
UNREADABLE = "it is damaged, or not a sound, video or picture format that can be read"


@dataclass(frozen=True)
class Limit:
    seconds: float
    gigabytes: float
    advice: str


TAKE = Limit(120, 4, "the limit for one take is 2 minutes and 4 GB; cut it, or list its spans in a manifest")
RECORDING = Limit(12 * 3600, 256, "the limit for a recording is 12 hours and 256 GB; split it")


class TooLong(BrokenMedia):
    def __init__(self, limit: Limit) -> None:
        super().__init__(f"it is too long or too large: {limit.advice}")


@dataclass(frozen=True)
class Media:
    container: InputContainer
    limit: Limit
    stated_seconds: float | None

    @property
    def format(self) -> str:
        return _format(self.container)

    @property
    def is_still(self) -> bool:
        return self.format.endswith("_pipe")

    @property
    def start(self) -> float:
        return (self.container.start_time or 0) / av.time_base

    def sound_tracks(self) -> list[av.AudioStream]:
        return _by_preference(self.container.streams.audio)

    def picture_track(self, threads: int = 1) -> av.VideoStream | None:
        """Its decoder works on `threads` frames at once.

        An intact file gives the same pictures with any number. But damage is then concealed differently from run to
        run, so training keeps to one.
        """
        pictures = [each for each in self.container.streams.video if not each.disposition & COVER_ART]
        track = next(iter(_by_preference(pictures)), None)
        if track is not None:
            # FFmpeg gives each tile as a track of its own, and one alone is a corner of the picture.
            if self.format == "mov" and any(each.disposition & TILE for each in self.container.streams.video):
                raise BrokenMedia("its picture is stored in tiles, as in a phone's HEIC file; save it as JPEG")
            if not 0 < track.cctx.width * track.cctx.height <= MAX_PIXELS:
                raise BrokenMedia(f"its picture is damaged, or is past the limit of {MAX_PIXELS // 10**6} megapixels")
            # Left to itself, the decoder paints the lost part of a still picture grey.
            strict = {"err_detect": "explode"} if self.is_still else {}
            track.cctx.options = {"max_pixels": str(MAX_PIXELS), **strict}
            track.cctx.thread_count, track.cctx.thread_type = min(threads, _MOST_THREADS), "FRAME"
        return track

    def packets(self, *tracks: Stream) -> Iterator[av.Packet]:
        """The packets of these tracks. A file that ends early fails here, after its last packet."""
        wanted = {track.index for track in tracks}
        spans: dict[int, _Span] = defaultdict(_Span)
        for packet in self.container.demux():
            if not packet.size:
                continue
            if packet.is_corrupt and self.format in PACKETS_HAVE_SIZES:
                raise BrokenMedia(TRUNCATED)
            span = spans[packet.stream_index]
            span.add(packet)
            if span.seconds > self.limit.seconds + 1:
                raise TooLong(self.limit)
            if packet.stream_index in wanted:
                yield packet
        if any(track.frames and track.index not in spans for track in tracks):
            raise BrokenMedia("its media is missing, or is kept in another file; export it as a self-contained file")
        # Only the longest track has to last as long as the file. An MP4's edit list may rightly run on past them all.
        reach = max((span.reach for span in spans.values()), default=0)
        if self.stated_seconds is not None and reach < self.stated_seconds and self.format != "mov":
            raise BrokenMedia(TRUNCATED)

    def seconds(self) -> float:
        """How long the longest track of sound or pictures lasts, by its packets."""
        spans: dict[int, _Span] = defaultdict(_Span)
        for packet in self.packets(*self.container.streams.audio, *self.container.streams.video):
            spans[packet.stream_index].add(packet)
        return max((span.seconds for span in spans.values()), default=0.0)


class _Span:
    """The time that a track's packets have covered so far."""

    def __init__(self) -> None:
        self.first: float | None = None
        self.tick = self.last = self.end = self.longest_step = 0.0

    def add(self, packet: av.Packet) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None:
            return
        tick = self.tick = self.tick or float(packet.time_base)
        time = stamp * tick
        if self.first is None:
            self.first = self.last = self.end = time
        if not packet.duration:
            self.longest_step = max(self.longest_step, time - self.last)
        self.last = max(self.last, time)
        self.end = max(self.end, time + (packet.duration or 0) * tick)

    @property
    def seconds(self) -> float:
        return self.end - (self.first or 0)

    @property
    def reach(self) -> float:
        """The longest stated length that these packets can account for."""
        return self.end - min(self.first or 0, 0) + self.longest_step + LENGTH_TOLERANCE


@contextmanager
def opened(path: Path, limit: Limit) -> Iterator[Media]:
    """Whatever goes wrong with the file inside the block comes out as `BrokenMedia`."""
    if reason := defect(path):
        raise BrokenMedia(reason)
    try:
        size = path.stat().st_size
        if size > limit.gigabytes * 1e9:
            raise TooLong(limit)
        # FFmpeg gets a nameless handle and no protocols, so neither name nor content can lead it anywhere else.
        with path.open("rb", buffering=0) as named, open(named.fileno(), "rb", closefd=False) as file:
            head = file.read(64)
            check_ending(file, head, size)
            options = _options(head)
            if head.startswith(b"RIFF") and head[8:12] == b"WAVE" and runs_past_its_header(file, size):
                options["ignore_length"] = "1"
            file.seek(0)
            with av.open(file, "r", options=options) as container:
                if not container.streams:
                    raise BrokenMedia(UNREADABLE)
                known = container.duration and _format(container) in STATED_LENGTH
                stated = (container.duration or 0) / av.time_base if known else None
                if stated is not None and stated > limit.seconds + 1:
                    raise TooLong(limit)
                yield Media(container, limit, stated)
    except av.FFmpegError as error:
        raise BrokenMedia(UNREADABLE) from error
    except OSError as error:
        raise BrokenMedia(unreadable(error)) from error


def duration(path: Path) -> float:
    """The seconds that a file lasts, by its header or else by its packets. A still picture lasts none."""
    with opened(path, RECORDING) as media:
        if media.stated_seconds is not None:
            return media.stated_seconds
        return 0.0 if media.is_still else media.seconds()


def _format(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def _options(head: bytes) -> dict[str, str]:
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
    if head[8:12] == b"WAVE":
        # Searching its samples for hidden DTS costs several times as much as decoding them.
        options["max_probe_packets"] = "1"
    elif head[4:8] == b"ftyp":
        # Opening decodes several pictures to learn their order, which an MP4's index states.
        options |= {"skip_frame": "nokey", "skip_loop_filter": "all"}
    return options


def _by_preference[Track: (av.AudioStream, av.VideoStream)](tracks: Sequence[Track]) -> list[Track]:
    """Those that can be decoded, the default one first."""
    usable = [track for track in tracks if track.cctx is not None]
    if tracks and not usable:
        raise BrokenMedia("its codec is not supported; convert it to MP4 or WAV")
    for track in usable:
        track.cctx.thread_count = 1
    return sorted(usable, key=lambda track: not track.disposition & Disposition.default)
