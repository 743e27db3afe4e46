"""The ways to embed: what each trains, and that each starts from the pre-trained function."""

import jax
import numpy as np
import pytest
import scipy.signal
from flax import traverse_util

from tests.fixtures.seeded import series
from tscil_jax import InputError, Untrained, features, load_backbone, logits
from tscil_jax.compute.trees import by_path
from tscil_jax.core.model import Model

KEY = jax.random.key(0)
X = series(45)
encode = jax.jit(Model.encode)


def bind(embedding, backbone, pooling="concat"):
    params = jax.jit(embedding.init)(backbone, KEY)
    return Model(backbone, embedding, logits.linear(), pooling), params


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_whole_backbone_starts_as_the_frozen_one_and_all_of_it_gets_a_gradient(
    backbone, precision
):
    frozen = backbone("moment_micro", precision)
    model, params = bind(features.whole_backbone(), frozen)
    np.testing.assert_allclose(
        encode(model, params, X).features, frozen.embed(X, "concat"), atol=1e-5
    )
    gradients = by_path(jax.jit(jax.grad(lambda p: model.features(p, X).sum()))(params))
    assert by_path(frozen.variables["params"]).keys() - gradients.keys() == {"front_end/positions"}
    assert all(g.dtype == np.float32 and np.abs(g).max() > 0 for g in gradients.values())


def test_scales_equal_the_same_factors_folded_into_the_weights(backbone):
    frozen = backbone("moment_micro")
    model, params = bind(features.scale_and_shift(), frozen)
    pairs = traverse_util.flatten_dict(params)
    # Two norms, four attention matrices and three gated ones a block; the input; the last norm.
    assert len(pairs) == 2 * (9 * frozen.network.shape.layers + 2)
    weights = traverse_util.flatten_dict(frozen.variables["params"])
    for path, weight in weights.items():
        if path[0] == "front_end" or path[-1] != "positions":
            site = () if path[0] == "front_end" else path[1:-1]
            weights[path] = np.asarray(weight) * np.asarray(pairs[*site, "scale"])
    folded = frozen.replace(variables={"params": traverse_util.unflatten_dict(weights)})
    unshifted = {path: pair * (path[-1] == "scale") for path, pair in pairs.items()}
    unshifted["final_norm", "shift"] += 2.0
    ours = encode(model, traverse_util.unflatten_dict(unshifted), X).features
    np.testing.assert_allclose(ours, folded.embed(X, "concat") + 2, atol=1e-5)


def test_two_models_side_by_side_train_one_and_drop_out_only_with_a_key(backbone):
    frozen = backbone("bolt_micro")
    model, params = bind(features.beside_frozen(features.biased_adapter()), frozen)
    plain = frozen.embed(X, "concat")
    both = jax.jit(model.features)
    np.testing.assert_allclose(both(params, X), np.hstack([plain, plain]), atol=1e-5)
    params = jax.tree.map(lambda a: a + 0.1 * jax.random.normal(KEY, a.shape), params)
    tuned = encode(model, params, X).features
    np.testing.assert_allclose(both(params, X), np.hstack([plain, tuned]), atol=1e-5)
    assert np.abs(tuned - plain).max() > 1e-3
    assert np.abs(encode(model, params, X, KEY).features - tuned).max() > 1e-4


@pytest.mark.parametrize(("case", "pooling"), [("moment_micro", "concat"), ("bolt_micro", "mean")])
def test_features_are_the_mean_of_the_sequence_across_contexts_and_padding(backbone, case, pooling):
    model, params = bind(features.frozen(), backbone(case), pooling)
    front_end = model.backbone.network.front_end
    x = series(front_end.patch * (front_end.context + 3))
    x[1, :, 50:] = np.nan
    pooled, sequence, attended = map(np.asarray, encode(model, params, x))
    assert attended[0].all()
    assert attended[1].sum() < 10
    means = [tokens[real].mean(axis=0) for tokens, real in zip(sequence, attended, strict=True)]
    np.testing.assert_allclose(pooled, means, atol=1e-5)


def plain_cnn(params, x, axis):
    def standardise(a, axis):
        return (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + 1e-5)

    x = x if axis is None else standardise(x, axis)
    for block in range(4):
        layer, norm = params[f"convolution_{block}"], params[f"norm_{block}"]
        kernels = layer["kernel"].reshape(5, len(x), -1).T
        padded = np.pad(x, [(0, 0), (2, 2)])
        x = np.vstack([scipy.signal.correlate(padded, k, "valid", "direct") for k in kernels])
        x = standardise(np.maximum(x + layer["bias"][:, None], 0), axis=0)
        x = x * norm["scale"][:, None] + norm["bias"][:, None]
        x = x[:, : x.shape[1] // 2 * 2].reshape(len(x), -1, 2).max(axis=2)
    return x.T


@pytest.mark.parametrize(("norm", "axis"), [("instance", 1), ("layer", 0), ("none", None)])
def test_the_cnn_equals_plain_convolutions_whatever_the_padding(norm, axis):
    model, params = bind(features.cnn(input_norm=norm), Untrained(channels=3))
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda a: np.asarray(a) + 0.02 * rng.normal(size=a.shape), params)
    x = rng.normal(size=(3, 51))
    padded = np.pad(x, [(0, 0), (7, 22)], constant_values=np.nan)
    pooled, sequence, attended = encode(model, params, padded[None])
    expected = plain_cnn(params, x, axis)
    assert expected.shape == (3, 128)
    np.testing.assert_allclose(sequence[attended], expected, atol=1e-4)
    np.testing.assert_allclose(pooled[0], expected.mean(axis=0), atol=1e-4)


def test_the_cnn_refuses_short_series_and_has_nothing_to_load():
    with pytest.raises(InputError, match="16 steps or more, but a series has 15"):
        Untrained(channels=2).check_series(series(15))
    with pytest.raises(InputError, match="no pre-trained weights"):
        load_backbone("cnn")
