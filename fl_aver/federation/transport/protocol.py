"""What both ends agree on. A site POSTs `heartbeat`, `poll`, `reply` or `leave`, and signs the time of each request."""

from importlib.metadata import version

# Raise it when messages or masks change their meaning, since installations from git share a release's number.
PROTOCOL = 3
VERSION = f"{version('fl-aver')}, protocol {PROTOCOL}"

VERSION_HEADER = "fl-aver-version"
SITE_HEADER = "fl-aver-site"
TIME_HEADER = "fl-aver-time"
SIGNATURE_HEADER = "fl-aver-signature"
# Tells a restarted site from a second one that was given the same invitation.
INSTALLATION_HEADER = "fl-aver-installation"

HEARTBEAT_SECONDS = 3.0
# The coordinator holds a poll open this long, so a message goes out the moment that it exists.
POLL_SECONDS = 10.0
MAX_CLOCK_SKEW_SECONDS = 300
MAX_MESSAGE_BYTES = 1 << 30


def printable(text: object, most: int = 500) -> str:
    """A peer's words, made safe for a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:most])
