"""PCA and t-SNE of each network's last hidden layer."""

from functools import lru_cache

import numpy as np

from fl_aver.report.blocks import Figure, Section
from fl_aver.report.panels import Plot, Series, nth_style
from fl_aver.results.run import Run
from fl_aver.results.scores import in_order, leading_arm
from fl_aver.results.wording import ARM_TITLES, branch_title

_FEWEST, _MOST = 5, 300


def principal_components(vectors: np.ndarray) -> np.ndarray:
    """Coordinates along up to 30 axes, by falling variance. Rows are few and long, so their Gram matrix is cheapest."""
    centred = vectors - vectors.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    return (axes * np.sqrt(variances.clip(0)))[:, ::-1][:, :30]


@lru_cache(maxsize=16)
def _tsne(components: bytes, rows: int) -> np.ndarray:
    """Cached, since the jobs of a sweep often share their networks."""
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, (rows - 1) / 3), max_iter=400, method="exact", random_state=0)
    return tsne.fit_transform(np.frombuffer(components).reshape(rows, -1))


def embeddings(run: Run) -> Section:
    linear, bent = [], []
    for branch in in_order(run.embeddings["branch"]):
        rows = run.embeddings[run.embeddings["branch"] == branch]
        arm = str(leading_arm(rows["arm"]))
        rows = rows[(rows["arm"] == arm) & rows["vector"].map(lambda vector: np.isfinite(vector).all())]
        if len(rows) < _FEWEST:
            continue
        rows = rows.sample(min(len(rows), _MOST), random_state=0)
        components = principal_components(np.stack(list(rows["vector"])))
        if not components.any():
            continue
        title, labels = f"{branch_title(branch)}, {ARM_TITLES[arm].lower()}", rows["label"].to_numpy()
        linear.append(_scatter(f"{title}: PCA", components, labels, run.classes))
        bent.append(_scatter(f"{title}: t-SNE", _tsne(components.tobytes(), len(rows)), labels, run.classes))
    caption = (
        "Each network's last hidden layer for a sample of utterances, by true emotion."
        " t-SNE keeps neighbours together; the sizes of its clusters and the gaps between them mean nothing."
    )
    panels = [panel for pair in zip(linear, bent, strict=True) for panel in pair]
    return Section("Embeddings", [Figure("embeddings", caption, panels, 4 if len(panels) > 2 else 2)])


def _scatter(title: str, places: np.ndarray, labels: np.ndarray, classes: list[str]) -> Plot:
    x, y = (
        (places[:, :2] - places[:, :2].min(axis=0)) / np.maximum(np.ptp(places[:, :2], axis=0), 1e-12) * 0.94 + 0.03
    ).T
    series = [
        Series(name, x[labels == name], y[labels == name], nth_style(number), size=0.65, opacity=0.8)
        for number, name in enumerate(classes)
    ]
    return Plot(title, series, bare=True)
