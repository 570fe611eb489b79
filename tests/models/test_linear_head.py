import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fl_aver.models.discriminant import Discriminant, DiscriminantHead
from fl_aver.models.linear_head import LinearHead


def examples(count=90, features=10):
    """Three unbalanced classes, in correlated features of unequal scale."""
    random = np.random.default_rng(0)
    labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
    rows = random.normal(size=(3, features))[labels] + random.normal(size=(count, features))
    rows += random.normal(size=(count, 1))
    return torch.tensor(rows * np.linspace(1, 3, features) + 5, dtype=torch.float32), torch.tensor(labels)


@torch.no_grad()
def fitted(network, windows, labels, clients=1):
    for stage in network.stages:
        parts = [
            network.measure(stage, *part) for part in zip(windows.chunk(clients), labels.chunk(clients), strict=True)
        ]
        network.absorb(stage, {name: sum(part[name] for part in parts) for name in parts[0]})
    return network.requires_grad_(False)


def test_without_shrinkage_it_is_scikit_learns_discriminant():
    windows, labels = examples()
    head = fitted(DiscriminantHead(10, 3, Discriminant(10, 0, 1)), windows, labels)
    reference = LinearDiscriminantAnalysis("lsqr").fit(windows.numpy(), labels.numpy())
    with_equal_priors = torch.tensor(reference.decision_function(windows.numpy()) - np.log(reference.priors_))
    np.testing.assert_allclose(head(windows).softmax(1), with_equal_priors.softmax(1), atol=1e-3)


def test_groups_shrinkage_and_temperature_follow_the_formula():
    windows, labels = examples()
    head = fitted(DiscriminantHead(10, 3, Discriminant(4, 2.0, 1.5)), windows, labels)
    expected = 0
    for rows in head.embed(windows).split(4, dim=1):
        means = torch.stack([rows[labels == label].mean(0) for label in range(3)])
        within = rows - means[labels]
        precision = torch.inverse((within.T @ within + 2.0 * 4 * torch.eye(rows.shape[1])) / len(rows))
        expected += -torch.einsum("nci,ij,ncj->nc", rows[:, None] - means, precision, rows[:, None] - means) / 2
    torch.testing.assert_close(head(windows).softmax(1), (expected / 3 / 1.5).softmax(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("clients", [3, 90])
def test_any_dealing_of_the_examples_gives_the_centralized_head(clients):
    windows, labels = examples()
    order = labels.argsort()
    pooled = fitted(DiscriminantHead(10, 3, Discriminant(5, 0.3, 3)), windows, labels)
    dealt = fitted(DiscriminantHead(10, 3, Discriminant(5, 0.3, 3)), windows[order], labels[order], clients)
    torch.testing.assert_close(dealt(windows), pooled(windows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [1, 2, 90])
def test_a_class_without_examples_is_never_predicted(count):
    windows, labels = examples()
    windows[:, 0] = 7
    scores = fitted(DiscriminantHead(10, 4, Discriminant(5, 0.3, 3)), windows[:count], labels[:count])(windows)
    assert scores.isfinite().all()
    assert set(scores.argmax(1).tolist()) == set(labels[:count].tolist())


def test_the_message_holds_triangles_and_does_not_grow_with_the_examples():
    totals = DiscriminantHead(10, 3, Discriminant(5, 0.3, 3)).measure("scatter", *examples())
    shapes = {name: tuple(total.shape) for name, total in totals.items()}
    assert shapes == {"counts": (3,), "class_sums": (3, 10), "products": (2, 15)}


def test_descent_sees_standardised_features_and_weighs_classes_equally():
    windows, labels = examples()
    head = fitted(LinearHead(10, 3), windows, labels, clients=3)
    np.testing.assert_allclose(head.embed(windows).mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(head.embed(windows).std(0, correction=0), 1, atol=1e-3)
    scores = windows[:, :3]
    by_class = [torch.nn.functional.cross_entropy(scores[labels == c], labels[labels == c]) for c in range(3)]
    assert head.loss(scores, labels).item() == pytest.approx(np.mean(by_class), rel=1e-5)
