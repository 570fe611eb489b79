"""What a branch provides if it makes up more training windows."""

from fl_aver.branches.branch import Branch
from fl_aver.settings import Count, settings


@settings
class Generator(Branch):
    """A network whose output is a new window of its input's class. Each client fits its own, and keeps it."""

    epochs: Count

    @property
    def federates(self) -> bool:
        return False


class Generating:
    """Mixed into a branch whose training data a generator may enlarge."""

    def generator(self) -> Generator | None:
        raise NotImplementedError


def generator_of(branch: Branch) -> Generator | None:
    return branch.generator() if isinstance(branch, Generating) else None
