"""Where the config files that come with fl-aver lie."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel has conf/ inside the package. A checkout has it beside the package.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
