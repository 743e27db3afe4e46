"""Strict conversion of a published checkpoint to our parameters, and its cache."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from tscil_jax.backbones.front_end import Tensor
from tscil_jax.backbones.network import Network, network_from_config
from tscil_jax.backbones.source import CONFIG, WEIGHTS, BackboneError, Source, locate
from tscil_jax.backbones.t5 import T5Shape
from tscil_jax.errors import InputError
from tscil_jax.storage import cache_folder, checksum, digest_files, replacing

_CACHE_VERSION = 2
_UNUSED = ("decoder.", "output_patch_embedding.", "head.linear.", "encoder.embed_tokens.")


@dataclasses.dataclass(frozen=True)
class Converted:
    """A checkpoint in our layout.

    Attributes:
        source: Where it came from.
        digest: A SHA-256 over its config and weights.
        network: What its config describes.
        params: Float32 arrays, keyed by their path joined with slashes.
        cache: The file that keeps `params` for next time.
    """

    source: Source
    digest: str
    network: Network
    params: dict[str, np.ndarray]
    cache: Path


def convert(source: str | os.PathLike[str], patching: str = "whole") -> Converted:
    """Converts the checkpoint at a hub id or in a folder, unless that was done before.

    The cache is keyed by content, so a folder whose files change is converted again.

    Raises:
        BackboneError: If the files are unreachable or damaged, or a tensor is missing, unexpected,
            misshapen or not finite.
    """
    found = locate(source)
    config, weights = found.folder / CONFIG, found.folder / WEIGHTS
    digest = digest_files(config, weights)
    cache = cache_folder() / "weights" / f"{digest}.v{_CACHE_VERSION}.safetensors"
    shape, params = _read_cache(cache)
    try:
        network = network_from_config(json.loads(config.read_bytes()), patching, shape)
    except ValueError as error:
        raise BackboneError(found.name, f"{config} cannot be used: {error}") from error
    if params is None:
        try:
            params = _read_checkpoint(weights, expected_tensors(network))
        except (safetensors.SafetensorError, InputError) as error:
            again = (
                f" Delete {found.folder.parents[1]} to download it again." if found.commit else ""
            )
            raise BackboneError(found.name, f"{weights} cannot be used: {error}.{again}") from error
        # The cache only saves time, and an exported model must run on a read-only machine.
        with contextlib.suppress(OSError, safetensors.SafetensorError), replacing(cache) as partial:
            sizes = json.dumps(vars(network.shape))
            # One key, since safetensors writes several in any order.
            metadata = {"record": f"{checksum(params, sizes)} {sizes}"}
            safetensors.numpy.save_file(params, partial, metadata)
    return Converted(found, digest, network, params, cache)


def expected_tensors(network: Network) -> dict[str, Tensor]:
    """Names every tensor that a checkpoint of this network must have."""
    shape = network.shape
    inner = shape.heads * shape.head_width
    encoder = {
        "final_layer_norm": Tensor("final_norm/scale", (shape.width,)),
        "block.0.layer.0.SelfAttention.relative_attention_bias": Tensor(
            "positions", (shape.buckets, shape.heads)
        ),
    }
    attention = dict.fromkeys("qkv", (inner, shape.width)) | {"o": (shape.width, inner)}
    widening = ("wi_0", "wi_1") if shape.gated else ("wi",)
    feed_forward = dict.fromkeys(widening, (shape.hidden, shape.width))
    feed_forward["wo"] = (shape.width, shape.hidden)
    for layer in range(shape.layers):
        for theirs, module, ours, matrices in (
            (f"block.{layer}.layer.0", "SelfAttention", "attention", attention),
            (f"block.{layer}.layer.1", "DenseReluDense", "feed_forward", feed_forward),
        ):
            encoder[f"{theirs}.layer_norm"] = Tensor(f"{ours}_norm_{layer}/scale", (shape.width,))
            for name, size in matrices.items():
                encoder[f"{theirs}.{module}.{name}"] = Tensor(f"{ours}_{layer}/{name}/kernel", size)
    return {
        f"encoder.{name}.weight": Tensor(f"encoder/{path}", size)
        for name, (path, size) in encoder.items()
    } | {
        name: Tensor(path and f"front_end/{path}", size)
        for name, (path, size) in network.front_end.tensors().items()
    }


def _read_checkpoint(file: Path, expected: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    # NumPy knows bfloat16 here because importing JAX has registered it.
    with safetensors.safe_open(file, "numpy") as tensors:
        names = [name for name in tensors.offset_keys() if not name.startswith(_UNUSED)]
        problems = [f"{name} is missing" for name in expected if name not in names]
        for name in names:
            header = tensors.get_slice(name)
            shape = tuple(header.get_shape())
            if name not in expected:
                problems.append(f"{name} is unexpected")
            elif shape != expected[name].shape:
                problems.append(f"{name} has shape {shape}, not {expected[name].shape}")
            elif header.get_dtype() not in ("F64", "F32", "F16", "BF16"):
                problems.append(f"{name} has the unsupported type {header.get_dtype()}")
        if problems:
            more = f"; and {len(problems) - 8} more" if len(problems) > 8 else ""
            raise InputError("; ".join(problems[:8]) + more)
        params = {}
        for name, (path, _) in expected.items():
            array = tensors.get_tensor(name).astype(np.float32, copy=False)
            if not np.isfinite(array).all():
                raise InputError(f"{name} holds NaN or infinity")
            if path is not None:
                params[path] = np.ascontiguousarray(array.T if path.endswith("kernel") else array)
    return params


def _read_cache(file: Path) -> tuple[T5Shape, dict[str, np.ndarray]] | tuple[None, None]:
    with (
        contextlib.suppress(FileNotFoundError, safetensors.SafetensorError),
        safetensors.safe_open(file, "numpy", backend="pread") as tensors,
    ):
        params = {name: tensors.get_tensor(name) for name in tensors.offset_keys()}
        stored, _, sizes = (tensors.metadata() or {}).get("record", "").partition(" ")
        if stored == str(checksum(params, sizes)):
            return T5Shape(**json.loads(sizes)), params
    return None, None
