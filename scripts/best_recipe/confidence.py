"""The expected calibration error of a run's test predictions, over 10 bins of equal width.

usage: confidence.py RUN
"""

import sys

import pandas as pd

from fl_aver.api import read_run


def calibration(decisions: pd.DataFrame) -> pd.Series:
    gaps = (decisions["right"] - decisions["confidence"]).groupby((decisions["confidence"] * 10).clip(upper=9.5) // 1)
    return pd.concat(
        [decisions[["right", "confidence"]].mean(), pd.Series({"error": gaps.sum().abs().sum() / len(decisions)})]
    )


if __name__ == "__main__":
    found = read_run(sys.argv[1]).decisions
    found = found.assign(right=(found["label"] == found["predicted"]).astype(float))
    print(found.groupby(["arm", "branch", "client"], observed=True).apply(calibration).round(3).to_string())
