"""Prints the test UAR of finished runs, with intervals.

python scripts/best_recipe/scores.py RUN...
"""

import argparse
from pathlib import Path

from intervals import uar_draws, with_interval

from fl_aver.results.folder import read_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    for folder in parser.parse_args().runs:
        run = read_run(folder)
        decisions = run.decisions.assign(
            speaker=run.decisions["cluster"], right=run.decisions["label"] == run.decisions["predicted"]
        )
        print(f"\n| {folder.name} | {' | '.join(run.branches)} |")
        for arm in run.arms:
            own = decisions[decisions["arm"] == arm]
            cells = [with_interval(uar_draws(own[own["branch"] == branch])) for branch in run.branches]
            print(f"| {arm} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
