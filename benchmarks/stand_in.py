"""Writes a checkpoint in MOMENT's format and shape whose weights are not MOMENT's.

    python -m benchmarks.stand_in small FOLDER

`momentfm` builds and saves it. The encoder is flan-t5's and the patch embedding is random, so it
shows conversion, parity, speed and memory, and nothing about MOMENT's accuracy.
"""

import argparse
import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from momentfm import MOMENTPipeline
from safetensors.torch import load_file

lazy from tscil_jax.backbones.network import FLAN_SHAPES


def moment_config(size, t5_config):
    """Returns a config with the keys of the published ones."""
    return {
        "task_name": "reconstruction",
        "model_name": "MOMENT",
        "transformer_type": "encoder_only",
        "d_model": None,
        "seq_len": 512,
        "patch_len": 8,
        "patch_stride_len": 8,
        "device": "cpu",
        "transformer_backbone": f"google/flan-t5-{size}",
        "model_kwargs": {},
        "t5_config": t5_config,
    }


def write_stand_in(size, folder):
    """Writes the stand-in for MOMENT-`size` to `folder`."""
    flan = f"google/flan-t5-{size}"
    config = moment_config(size, json.loads(Path(hf_hub_download(flan, "config.json")).read_text()))
    torch.manual_seed(0)
    model = MOMENTPipeline(config, model_kwargs={})
    weights = load_file(hf_hub_download(flan, "model.safetensors"))
    encoder = {
        k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")
    }
    model.encoder.load_state_dict(encoder | {"embed_tokens.weight": weights["shared.weight"]})
    model.save_pretrained(folder, config=config)


def write_seeded(size, folder):
    """Writes MOMENT-`size`'s shape with random weights, which serve for timing and need no hub."""
    shape = FLAN_SHAPES[f"google/flan-t5-{size}"]
    t5_config = {"d_model": shape.width, "d_ff": shape.hidden, "num_layers": shape.layers}
    t5_config |= {"num_heads": shape.heads, "feed_forward_proj": "gated-gelu"}
    config = moment_config(size, t5_config)
    torch.manual_seed(0)
    MOMENTPipeline(config, model_kwargs={}).save_pretrained(folder, config=config)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("size", choices=["small", "base", "large"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeded", action="store_true", help="a random encoder, not flan-t5's")
    arguments = parser.parse_args()
    (write_seeded if arguments.seeded else write_stand_in)(arguments.size, arguments.folder)
