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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("size", choices=["small", "base", "large"])
    parser.add_argument("folder", type=Path)
    write_stand_in(**vars(parser.parse_args()))
