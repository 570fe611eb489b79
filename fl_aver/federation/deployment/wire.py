"""What fl-aver adds to Flower's Fleet protocol."""

from importlib.metadata import version

# Raise it when messages or masks change their meaning, since installations from git share a release's number.
PROTOCOL = 2
VERSION = f"{version('fl-aver')}, protocol {PROTOCOL}"
VERSION_HEADER = "fl-aver-version"
# Tells a restarted site from a second one that was given the same invitation.
INSTALLATION_HEADER = "fl-aver-installation"

# The shortest that Flower allows. A site counts as gone after twice this time without a heartbeat.
HEARTBEAT_SECONDS = 10
# The coordinator holds a poll open this long, so a message goes out the moment that it exists.
POLL_SECONDS = 10
MAX_MESSAGE_BYTES = 1 << 30

# Every message carries the study's terms in this record, so a site that has just restarted can answer any of them.
TERMS_RECORD = "terms"
# What the coordinator asks a site outside any training.
ENROL, CONCLUDE, DISMISS = "query.enrol", "query.conclude", "query.dismiss"


def printable(text: object, most: int = 500) -> str:
    """A peer's words, made safe for a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:most])
