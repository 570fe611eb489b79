"""UAR with a 95% interval that comes from resampling the speakers."""

import numpy as np
import pandas as pd

DRAWS = 10_000


def uar_draws(decisions: pd.DataFrame) -> np.ndarray:
    """From the columns speaker, label and right: the UAR in %, and then that of each resampling.

    The resamplings are the same in every call, so the difference of two results is a paired one.
    """
    counts = decisions.groupby(["speaker", "label"])["right"].agg(["sum", "size"]).unstack(fill_value=0)
    speakers = len(counts)
    drawn = np.random.default_rng(0).multinomial(speakers, np.full(speakers, 1 / speakers), DRAWS)
    weights = np.vstack([np.ones(speakers), drawn])
    return 100 * np.nanmean((weights @ counts["sum"].to_numpy()) / (weights @ counts["size"].to_numpy()), axis=1)


def with_interval(draws: np.ndarray, sign: str = "") -> str:
    low, high = np.percentile(draws[1:], [2.5, 97.5])
    return f"{draws[0]:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"
