import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from fl_aver.tensors import save_tensors

# Root may read anything, so it becomes another user once all is imported.
READ = """
import os, sys
from pathlib import Path
from fl_aver.tensors import load_tensors
if os.getuid() == 0:
    os.setuid(65534)
load_tensors(Path(sys.argv[1]))
"""


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_weights_follow_the_umask_like_any_other_file(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        save_tensors(tmp_path / "weights.safetensors", {"w": np.ones(2)})
    finally:
        os.umask(before)
    assert (tmp_path / "weights.safetensors").stat().st_mode & 0o777 == mode


def test_a_file_that_may_not_be_read_is_not_called_damaged():
    with TemporaryDirectory() as folder:
        save_tensors(path := Path(folder, "weights.safetensors"), {"w": np.ones(2)})
        path.parent.chmod(0o755), path.chmod(0)
        told = subprocess.run([sys.executable, "-c", READ, path], capture_output=True, text=True).stderr
    assert f"You may not read {path}" in told.splitlines()[-1]
