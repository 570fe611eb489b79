"""Runs a study in a process that has had a Ray before, as in a sweep: `second_start.py OVERRIDE...`."""

import sys

from fl_aver.overrides import load_study
from fl_aver.study.run import run_study

if __name__ == "__main__":
    study = load_study(sys.argv[1:])
    with study.runtime.start("cpu"):
        pass
    run_study(study)
