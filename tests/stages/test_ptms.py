"""What the stages of PTMs-TSCIL compute."""

import functools
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from tests.samples import NO_DRIFT, waves
from tscil_jax import Task, stages
from tscil_jax.compute.geometry import cosines
from tscil_jax.core.state import Context
from tscil_jax.methods import ptms_tscil
from tscil_jax.stages.prototypes import fit_gaussian, sample_features

X, Y = waves(16)


def tasks(*edges):
    for number, (start, stop) in enumerate(itertools.pairwise(edges)):
        chosen = (start <= Y) & (stop > Y)
        yield Task.create(X[chosen], Y[chosen], number=number, old_classes=start)


def learn(method, backbone, edges=(0, 2, 4)):
    """Returns the model, and the slots after each stage of the last task, by the stage's name."""
    driver = method.driver(backbone)
    state, after = driver.init(0), {}
    for task in tasks(*edges):
        after = {"start": jax.device_get(state.kept)}
        for snapshot in driver.snapshots(stages.Snapshot(state), task, 0):
            state = snapshot.state
            if snapshot.step == 0:
                after[driver.stages[snapshot.stage - 1].name] = jax.device_get(
                    state.kept | state.scratch
                )
    return driver.model, after


def accuracy(model, slots, classes):
    x, y = waves(16, classes, seed=1)
    logits = model.logits(slots["head"], jax.jit(model.features)(slots["params"], x))
    return np.mean(logits[:, :classes].argmax(axis=1) == y)


def old_prototype_distance(model, slots):
    features = jax.jit(model.features)(slots["params"], X[:32])
    return np.square(
        features.reshape(2, 16, -1).mean(axis=1) - slots["prototypes"]["mean"][:2]
    ).sum()


@pytest.fixture(scope="module")
def learned(backbone):
    return learn(ptms_tscil(), backbone("bolt_micro"))


def test_old_and_new_classes_are_told_apart(learned):
    model, after = learned
    assert accuracy(model, after["retrain_classifier"], 4) > 0.95


def test_the_state_holds_the_old_and_the_new_model(learned):
    model, after = learned
    end = after["retrain_classifier"]
    np.testing.assert_equal(end["old_params"], after["start"]["params"])
    assert all((end["params"][name] != end["old_params"][name]).any() for name in ("down", "up"))
    for slot, params in (("old_features", "old_params"), ("features", "params")):
        expected = jax.jit(model.features)(end[params], X[32:64])
        np.testing.assert_allclose(after["embed_task"][slot], expected, atol=1e-5)


def test_a_new_adapter_changes_no_feature(backbone):
    driver = ptms_tscil().driver(backbone("bolt_micro"))
    features = driver.model.features(driver.init(0).kept["params"], X[:2])
    np.testing.assert_allclose(features, backbone("bolt_micro").embed(X[:2], "concat"), atol=1e-6)


@pytest.mark.parametrize("room", [0, 2**30])
def test_prepared_rows_embed_as_their_series_do(learned, monkeypatch, room):
    monkeypatch.setattr("tscil_jax.core.model.CACHE_BYTES", room)
    model, params = learned[0], learned[1]["tune_adapter"]["params"]
    x, chosen = waves(1, classes=3, length=2100)[0], np.array([2, 0])
    prepared = jax.jit(lambda x: model.prepare(x))(x)
    assert isinstance(prepared, jax.Array) == (room == 0)
    features = jax.jit(model.features)
    rows = jax.tree.map(lambda a: a[chosen], prepared)
    np.testing.assert_allclose(features(params, rows), features(params, x[chosen]), atol=1e-5)


def test_old_rows_of_the_head_move_in_stage_three_alone(backbone):
    method = ptms_tscil().configure({"tune_adapter": {"weight_decay": 0.1, "epochs": 2}})
    _, after = learn(method, backbone("bolt_micro"))
    np.testing.assert_array_equal(after["tune_adapter"]["head"][:2], after["start"]["head"])
    assert (after["retrain_classifier"]["head"] != after["rescale_head"]["head"]).any(axis=1).all()


def test_stage_two_improves_on_stage_one(learned):
    def residual(slots):
        old = slots["old_features"]
        return np.square(
            old + old @ slots["drift_basis"] @ slots["drift"] - slots["features"]
        ).sum()

    _, after = learned
    assert residual(after["refine_drift_network"]) < 0.9 * residual(after["embed_task"])


@pytest.mark.parametrize("covariances", [False, True])
def test_old_prototypes_go_through_the_drift_network(learned, covariances):
    model, after = learned
    slots = after["refine_drift_network"]
    context = Context(model, list(tasks(0, 2, 4))[1], slots, "move")
    with jax.default_matmul_precision("highest"):
        moved = stages.move_prototypes(covariances=covariances).init(context, None)["prototypes"]
    matrix = np.eye(64) + slots["drift_basis"] @ slots["drift"]
    old = slots["prototypes"]
    np.testing.assert_allclose(moved["mean"][:2], old["mean"] @ matrix, atol=1e-5)
    axes = old["axes"] @ matrix if covariances else old["axes"]
    np.testing.assert_allclose(moved["axes"][:2], axes, atol=1e-5)


@pytest.fixture(scope="module")
def scaled(backbone):
    """Learns with features of another size, as from a backbone with another final norm."""

    @functools.cache
    def run(factor):
        ours = backbone("bolt_micro")
        variables = jax.tree.map(lambda leaf: leaf, ours.variables)
        variables["params"]["encoder"]["final_norm"]["scale"] *= factor
        return learn(ptms_tscil(), ours.replace(variables=variables))

    return run


@pytest.mark.parametrize("factor", [0.01, 100])
def test_the_defaults_hold_at_any_feature_size(scaled, factor):
    model, after = scaled(factor)
    assert accuracy(model, after["retrain_classifier"], 4) > 0.95
    unmoved, moved = (
        old_prototype_distance(model, after[s]) for s in ("embed_task", "move_prototypes")
    )
    assert moved < 0.8 * unmoved


def test_distances_are_the_papers_at_ordinary_feature_sizes(learned):
    assert learned[1]["remember_old_features"]["distance_scale"] == pytest.approx(1)


def test_tasks_of_one_class_learn_and_room_for_classes_grows(backbone):
    model, after = learn(ptms_tscil(), backbone("bolt_micro"), edges=(0, 1, 2, 3))
    tuned = after["embed_task"]
    rows = np.vstack([tuned["prototypes"]["mean"], tuned["head"][2:3]])
    assert (cosines(tuned["features"], rows).argmax(axis=1) == 2).all()
    np.testing.assert_array_equal(after["tune_adapter"]["head"][:2], after["start"]["head"])
    assert accuracy(model, after["retrain_classifier"], 3) > 2 / 3


def test_plain_products_can_replace_cosines(backbone):
    method = ptms_tscil().without(*NO_DRIFT).configure({"classifier": {"cosine": False}})
    model, after = learn(method, backbone("bolt_micro"))
    head = after["retrain_classifier"]["head"]
    np.testing.assert_allclose(model.logits(head, head), head @ head.T, atol=1e-3)
    assert accuracy(model, after["retrain_classifier"], 4) > 0.9


def test_a_zero_row_has_a_finite_gradient():
    gradient = jax.grad(lambda rows: cosines(np.ones((1, 3)), rows).sum())(np.zeros((2, 3)))
    assert np.isfinite(gradient).all()


def covariance(prototype):
    axes = prototype["axes"]
    return axes.T @ axes + prototype["rest"] ** 2 * np.eye(axes.shape[1])


@given(st.integers(2, 40), st.integers(1, 30), st.integers(1, 12))
def test_a_prototype_keeps_the_mean_the_trace_and_the_leading_eigenvectors(samples, width, rank):
    rng = np.random.default_rng(0)
    features = 100 + rng.normal(size=(samples, width)) * rng.uniform(0.1, 3, width)
    prototype = fit_gaussian(features, rank)
    full = np.atleast_2d(np.cov(features.T))
    np.testing.assert_allclose(prototype["mean"], features.mean(axis=0))
    assert np.trace(covariance(prototype)) == pytest.approx(np.trace(full))
    kept = min(rank, samples // 2, width - 1) if samples >= 10 else 0
    assert prototype["axes"].any(axis=1).sum() == kept
    values, vectors = (part[..., width - kept :] for part in np.linalg.eigh(full))
    np.testing.assert_allclose(covariance(prototype) @ vectors, vectors * values, atol=1e-8)


@pytest.mark.parametrize("samples", [1, 30])
def test_a_class_without_spread_has_none(samples):
    assert not covariance(fit_gaussian(np.ones((samples, 5)), 3)).any()


def test_draws_have_their_classs_mean_and_covariance():
    rng = np.random.default_rng(0)
    fitted = [
        fit_gaussian(shift + rng.normal(size=(30, 5)) * [2, 1, 1, 0.5, 0.5], 2) for shift in (0, 9)
    ]
    prototypes = jax.tree.map(lambda *rows: np.stack(rows), *fitted)
    y = np.arange(100_000) % 2
    draws = np.asarray(jax.jit(sample_features)(prototypes, y, jax.random.key(0)))
    for number, prototype in enumerate(fitted):
        np.testing.assert_allclose(draws[y == number].mean(axis=0), prototype["mean"], atol=0.03)
        np.testing.assert_allclose(np.cov(draws[y == number].T), covariance(prototype), atol=0.08)


@pytest.mark.parametrize("samples", [6, 40], ids=["in a basis", "square"])
def test_the_closed_form_drift_network_is_ridge_regression_towards_the_identity(samples):
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, samples, 12)).astype(np.float32)
    basis = np.linalg.qr(old.T)[0] if samples < 12 else None
    slots = {"old_features": old, "features": new, "drift_basis": basis}
    drift = stages.solve_drift_network(penalty=0.01).init(Context(None, None, slots, ""), None)[
        "drift"
    ]
    expected = Ridge(0.01 * np.square(old).sum(), fit_intercept=False).fit(old, new - old).coef_.T
    np.testing.assert_allclose(drift if basis is None else basis @ drift, expected, atol=1e-5)
