"""What the text branches have in common."""

from fl_aver.branches.branch import Branch
from fl_aver.settings import settings


@settings
class TextBranch(Branch):
    # The Whisper model that transcribes recordings which have no text.
    recogniser: str | None = "openai/whisper-base"
    language: str = "en"
