"""What fl-aver adds to Flower's Fleet protocol."""

from importlib.metadata import version

VERSION = version("fl-aver")
VERSION_HEADER = "fl-aver-version"
# Tells a restarted site from a second one that was given the same invitation.
INSTALLATION_HEADER = "fl-aver-installation"

# The shortest that Flower allows. A site counts as gone after twice this time without a heartbeat.
HEARTBEAT_SECONDS = 10
# The coordinator holds a poll open this long, so a message goes out the moment that it exists.
POLL_SECONDS = 10
MAX_MESSAGE_BYTES = 1 << 30
