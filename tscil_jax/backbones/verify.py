"""Compares our embeddings with those of the PyTorch reference libraries."""

import warnings
from pathlib import Path

import numpy as np
from jaxtyping import Float
lazy import torch
lazy from chronos import ChronosBoltPipeline
lazy from momentfm import MOMENTPipeline

from tscil_jax.backbones.backbone import load_backbone
from tscil_jax.backbones.moment import MomentFrontEnd
from tscil_jax.errors import InputError

TOLERANCE = 1e-4


def moment_reference(
    folder: Path, x: Float[np.ndarray, "samples channels time"], observed: np.ndarray | None = None
) -> Float[np.ndarray, "samples width"]:
    """Embeds with `momentfm`. `observed` is its (samples, time) input mask."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model = MOMENTPipeline.from_pretrained(folder).float().eval()
        mask = None if observed is None else torch.tensor(observed, dtype=torch.float32)
        return model.embed(x_enc=torch.tensor(x), input_mask=mask).embeddings.numpy()


def bolt_reference(
    folder: Path, x: Float[np.ndarray, "samples channels time"]
) -> Float[np.ndarray, "samples width"]:
    """Embeds with `chronos-forecasting`, averaging the attended tokens and then the channels."""
    with torch.no_grad():
        model = ChronosBoltPipeline.from_pretrained(folder).model.float().eval()
        tokens, _, _, attended = model.encode(torch.tensor(x).flatten(0, 1))
    features = (tokens * attended[..., None]).sum(1) / attended.sum(1, keepdim=True)
    return features.unflatten(0, x.shape[:2]).mean(1).numpy()


def relative_error(ours: np.ndarray, reference: np.ndarray) -> float:
    """Returns the worst row's distance from its reference, over that reference's length."""
    distance = np.linalg.norm(ours - reference, axis=-1)
    return float(np.max(distance / np.linalg.norm(reference, axis=-1)))


def verify(folder: Path) -> dict[int, float]:
    """Returns the relative error in float32 on seeded random walks, by series length."""
    backbone = load_backbone(folder)
    front_end = backbone.network.front_end
    moment = isinstance(front_end, MomentFrontEnd)
    reference = moment_reference if moment else bolt_reference
    errors = {}
    for length in (5 * front_end.patch, front_end.context * front_end.patch):
        x = np.random.default_rng(length).normal(size=(2, 3, length)).cumsum(-1).astype(np.float32)
        try:
            errors[length] = relative_error(backbone.embed(x), reference(folder, x))
        except ImportError as error:
            package = "--no-deps momentfm" if moment else "chronos-forecasting"
            raise InputError(
                f"The weights are converted, but verifying them needs the reference library "
                f"({error}). Run: pip install torch transformers && pip install {package}"
            ) from error
    return errors
