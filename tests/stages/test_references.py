"""The comparison methods' mathematics, against brute force and plain NumPy."""

import itertools
import math

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tscil_jax.stages.alignment import mean_task_norm
from tscil_jax.stages.importance import disagreement
from tscil_jax.stages.ranking import rank_within_class
from tscil_jax.stages.semantic_drift import semantic_drift
from tscil_jax.stages.shapley import knn_shapley
from tscil_jax.stages.soft_dtw import soft_dtw

SEEDS = st.integers(0, 10_000)
soft_dtw_and_gradient = jax.jit(jax.value_and_grad(soft_dtw))


def masks(size):
    return st.lists(st.booleans(), min_size=size, max_size=size).filter(any).map(np.array)


def alignments(i, j):
    """Yields every monotone path from (0, 0) to (i, j)."""
    if i == j == 0:
        yield [(0, 0)]
    elif i >= 0 and j >= 0:
        for before in ((i - 1, j), (i, j - 1), (i - 1, j - 1)):
            yield from ([*path, (i, j)] for path in alignments(*before))


@given(SEEDS, masks(5), st.sampled_from([0.1, 1.0, 10.0]))
def test_soft_dtw_is_the_soft_minimum_over_every_alignment(seed, attended, gamma):
    a, b = np.random.default_rng(seed).normal(size=(2, 5, 3)) + 20
    places = np.flatnonzero(attended)
    paths = [places[np.array(path)] for path in alignments(len(places) - 1, len(places) - 1)]
    costs = np.array([np.square(a[path[:, 0]] - b[path[:, 1]]).sum() for path in paths])
    expected = np.zeros_like(a)
    for share, path in zip(scipy.special.softmax(-costs / gamma), paths, strict=True):
        np.add.at(expected, path[:, 0], 2 * share * (a[path[:, 0]] - b[path[:, 1]]))

    value, gradient = soft_dtw_and_gradient(a, b, attended, gamma)
    assert value == pytest.approx(-gamma * scipy.special.logsumexp(-costs / gamma), abs=1e-3)
    np.testing.assert_allclose(gradient, expected, atol=2e-3)


@pytest.mark.parametrize(("tokens", "size"), [(1, 1.0), (60, 1.0), (60, 1e4)])
def test_soft_dtw_follows_the_recursion_at_any_length_and_size(tokens, size):
    a, b = size * np.random.default_rng(0).normal(size=(2, tokens, 4))
    r = np.full((tokens + 1, tokens + 1), np.inf)
    r[0, 0] = 0
    for i, j in itertools.product(range(tokens), repeat=2):
        before = np.array([r[i, j], r[i, j + 1], r[i + 1, j]])
        r[i + 1, j + 1] = np.square(a[i] - b[j]).sum() - scipy.special.logsumexp(-before)
    value, gradient = soft_dtw_and_gradient(a, b, np.ones(tokens, bool), 1.0)
    assert value == pytest.approx(r[-1, -1], rel=1e-5)
    assert np.isfinite(gradient).all()


@given(SEEDS, masks(6), st.integers(1, 4))
def test_knn_shapley_is_the_mean_marginal_worth_over_every_coalition(seed, present, neighbours):
    rng = np.random.default_rng(seed)
    judges, candidates = rng.normal(size=(3, 2)), rng.normal(size=(6, 2))
    judge_y, y = np.array([0, 1, -1]), np.where(present, rng.integers(0, 2, 6), -1)
    players, expected = np.flatnonzero(present), np.zeros((3, 6))

    def worth(judge, coalition):
        near = sorted(coalition, key=lambda c: np.linalg.norm(candidates[c] - judges[judge]))
        return sum(y[c] == judge_y[judge] for c in near[:neighbours]) / neighbours

    for judge, player, size in itertools.product(range(2), players, range(len(players))):
        for others in itertools.combinations(players[players != player], size):
            gain = worth(judge, (*others, player)) - worth(judge, others)
            expected[judge, player] += gain / len(players) / math.comb(len(players) - 1, size)
    values = jax.jit(knn_shapley)(judges, judge_y, candidates, y, neighbours)
    np.testing.assert_allclose(values, expected, atol=1e-6)


@given(SEEDS, masks(7), st.sampled_from([0.05, 1.0, 4.0]))
def test_semantic_drift_is_the_weighted_mean_of_paired_shifts(seed, real, width):
    rng = np.random.default_rng(seed)
    means, (before, after) = rng.normal(size=(3, 2)), rng.normal(size=(2, 7, 2))
    shifts = jax.jit(semantic_drift)(means, before, after, np.float32(real), width)
    for mean, shift in zip(means, shifts, strict=True):
        weights = [
            math.exp(-(math.dist(u, mean) ** 2) / (2 * width**2)) + 1e-5 for u in before[real]
        ]
        expected = np.average((after - before)[real], axis=0, weights=weights)
        np.testing.assert_allclose(shift, expected, atol=1e-3)
    assert not jax.jit(semantic_drift)(means, before, before, np.float32(real), width).any()


@given(SEEDS)
def test_ranks_count_the_lower_scores_of_the_same_class(seed):
    rng = np.random.default_rng(seed)
    y, score = rng.integers(-1, 3, 12), rng.normal(size=12)
    expected = [((y == label) & (score < own)).sum() for label, own in zip(y, score, strict=True)]
    assert jax.jit(rank_within_class)(y, score).tolist() == expected


def test_the_logit_norm_is_a_mean_over_tasks_of_unequal_size():
    logits = np.array([[3.0, 4.0, 1.0, 2.0, 2.0, 99.0]])
    assert mean_task_norm(logits, np.array([1, 1, 2, 2, 2, 0]))[0] == pytest.approx((5 + 3) / 2)


def test_disagreement_is_the_entropy_of_the_mean_less_the_mean_entropy():
    logits = 3 * np.random.default_rng(0).normal(size=(10, 4, 5))

    def entropy(z):
        return scipy.stats.entropy(scipy.special.softmax(z, axis=-1), axis=-1)

    expected = entropy(logits.mean(axis=0)) - entropy(logits).mean(axis=0)
    np.testing.assert_allclose(disagreement(logits), expected, atol=1e-5)
