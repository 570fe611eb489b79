import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.training.decision import Fusion, FusionWeights, vote

WINDOWS = np.array([[0.4, 0.35, 0.25], [0.4, 0.35, 0.25], [0.0, 0.4, 0.6], [0.1, 0.1, 0.8]])
ABSENT = [np.nan] * 2


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("mean", [0.8 / 3, 1.1 / 3, 1.1 / 3]), ("max", [2 / 7, 2 / 7, 3 / 7]), ("majority", [2 / 3, 0, 1 / 3])],
)
def test_voting_rules(rule, expected):
    voted = vote(WINDOWS, np.array([3, 0, 1, 0]), rule)
    np.testing.assert_allclose(voted[0], expected, atol=1e-4)
    assert np.isnan(voted[[1, 3]]).all()
    assert voted[2].argmax() == 2


def test_a_tied_majority_goes_to_the_more_probable_class():
    assert vote(np.array([[0.6, 0.4], [0.1, 0.9]]), np.array([2]), "majority").argmax() == 1


def test_weights_are_normalised_over_the_modalities_that_an_utterance_has():
    voted = {"audio": np.array([[1, 0], [0.9, 0.1], ABSENT]), "video": np.array([[0, 1], ABSENT, ABSENT])}
    fused = Fusion(weights=FusionWeights(audio=1, video=3)).late(voted)
    np.testing.assert_allclose(fused, [[0.25, 0.75], [0.9, 0.1], [0.5, 0.5]])
    np.testing.assert_allclose(Fusion(weights=FusionWeights(audio=0)).late(voted)[:2], [[0, 1], [0.9, 0.1]])


def test_the_product_rule_is_the_geometric_mean():
    fused = Fusion(rule="product").late({"audio": np.array([[0.9, 0.1]]), "video": np.array([[0.5, 0.5]])})
    np.testing.assert_allclose(fused, [[0.75, 0.25]])


@given(st.integers(0, 999), st.sampled_from(["mean", "product"]), st.floats(0.01, 100))
def test_fusion_gives_probabilities_that_ignore_the_weights_scale(seed, rule, scale):
    random = np.random.default_rng(seed)
    voted = {name: random.dirichlet(np.ones(4), 9) for name in ("audio", "video", "text")}
    for probabilities in voted.values():
        probabilities[random.random(9) < 0.4] = np.nan
    weights = random.random(3)
    fused, scaled = (
        Fusion(rule=rule, weights=FusionWeights(**dict(zip(voted, weights * factor, strict=True)))).late(voted)
        for factor in (1, scale)
    )
    np.testing.assert_allclose(fused.sum(axis=1), 1)
    np.testing.assert_allclose(fused, scaled)
