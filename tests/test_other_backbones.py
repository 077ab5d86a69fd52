"""Against transformers, on real weights. VC-1 and R3M are real ViT-B and ResNet weights in those projects' layouts."""

import argparse
import os
import re

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from test_backbone import photographs

from data_pipelines.errors import UserError
from gap_jax.backbones import torch_file
from gap_jax.backbones.backbone import Backbone, preprocess

PIXELS = preprocess(photographs(1, 224), 224)


def ours(name, layers=(-1,)):
    backbone = Backbone(str(name), 224, layers, "float32")
    features = np.asarray(jax.jit(backbone.model.apply)(backbone.params, PIXELS))[0]
    assert features.shape == backbone.feature_shape
    return features


def theirs(model, **options):
    with torch.no_grad():
        return model.eval()(torch.tensor(np.asarray(PIXELS)).permute(0, 3, 1, 2), **options)


def published(name):
    return safetensors.torch.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_dinov2_with_registers():
    name = "facebook/dinov2-with-registers-small"
    tokens = theirs(transformers.AutoModel.from_pretrained(name)).last_hidden_state[0, 5:]
    np.testing.assert_allclose(ours(name).reshape(256, -1), tokens, atol=1e-3)


def test_vit_b_in_vc1s_layout(tmp_path):
    name = "google/vit-base-patch16-224"
    stored = {key.removeprefix("vit."): value for key, value in published(name).items()}
    weights = {"cls_token": stored["embeddings.cls_token"], "pos_embed": stored["embeddings.position_embeddings"]}
    for part in ("weight", "bias"):
        weights[f"patch_embed.proj.{part}"] = stored[f"embeddings.patch_embeddings.projection.{part}"]
        weights[f"norm.{part}"], weights[f"decoder_blocks.0.norm1.{part}"] = stored[f"layernorm.{part}"], torch.ones(4)
        for n in range(3):
            at = f"encoder.layer.{n}"
            names = {"norm1": "layernorm_before", "norm2": "layernorm_after", "attn.proj": "attention.output.dense"}
            names |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
            weights |= {f"blocks.{n}.{new}.{part}": stored[f"{at}.{old}.{part}"] for new, old in names.items()}
            qkv = [stored[f"{at}.attention.attention.{kind}.{part}"] for kind in ("query", "key", "value")]
            weights[f"blocks.{n}.attn.qkv.{part}"] = torch.cat(qkv)
    torch.save({"model": weights, "args": argparse.Namespace(epochs=1)}, tmp_path / "vc1_vitb.pth")
    model = transformers.ViTModel.from_pretrained(name, num_hidden_layers=3, layer_norm_eps=1e-6)  # VC-1's epsilon
    np.testing.assert_allclose(
        ours(tmp_path / "vc1_vitb.pth").reshape(196, -1), theirs(model).last_hidden_state[0, 1:], atol=1e-3
    )


def test_resnet_50_with_two_stages_joined():
    stages = theirs(
        transformers.ResNetModel.from_pretrained("microsoft/resnet-50"), output_hidden_states=True
    ).hidden_states
    features = ours("microsoft/resnet-50", (3, -1))
    np.testing.assert_allclose(features[..., :1024], stages[3][0].permute(1, 2, 0), atol=2e-3)
    np.testing.assert_allclose(features[1::2, ::2, 1024:], stages[4][0].permute(1, 2, 0), atol=2e-3)


def test_resnet_18_in_timms_and_r3ms_layouts(tmp_path):
    weights = published(name := "timm/resnet18.a1_in1k")
    model = transformers.ResNetModel(
        transformers.ResNetConfig(hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic")
    )
    # Both keep their modules in the order in which they run, but for the shortcut.
    order = sorted(
        (key for key in weights if not key.startswith("fc")),
        key=lambda key: (
            re.sub(r"^(bn|conv)1", "a", key)[:8].partition("a.")[0],
            "downsample" not in key,
            key.split(".")[-2][-1],
            "bn" in key,
        ),
    )
    for suffix in ("weight", "bias", "running_mean", "running_var"):
        targets = [value for key, value in model.state_dict().items() if key.endswith(suffix)]
        for target, key in zip(targets, [key for key in order if key.endswith(suffix)], strict=True):
            target.copy_(weights[key])
    r3m = {f"module.convnet.{key}": value for key, value in weights.items()} | {
        "module.lang_rew.0.weight": torch.ones(2)
    }
    torch.save({"r3m": r3m}, tmp_path / "model.pt")
    for source in (name, tmp_path / "model.pt"):
        np.testing.assert_allclose(ours(source), theirs(model).last_hidden_state[0].permute(1, 2, 0), atol=2e-3)


def test_a_torch_file_gives_its_views_and_runs_nothing(tmp_path):
    view = torch.arange(24.0).reshape(4, 6)[1:, ::2].T
    torch.save(
        {"view": view, "half": torch.nn.Parameter(view.half()), "trap": Trap(tmp_path / "ran")}, tmp_path / "x.pt"
    )
    tensors = torch_file.read(tmp_path / "x.pt")
    assert list(tensors) == ["view", "half"] and not (tmp_path / "ran").exists()
    np.testing.assert_array_equal(list(tensors.values()), [view, view])
    with pytest.raises(UserError, match="holds no DINOv2, VC-1, R3M or ResNet"):
        ours(tmp_path / "x.pt")
    (tmp_path / "x.pt").write_bytes((tmp_path / "x.pt").read_bytes()[:-40])
    with pytest.raises(UserError, match="cut off"):
        ours(tmp_path / "x.pt")
