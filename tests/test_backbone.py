import shutil

import jax
import numpy as np
import pytest
import torch
import transformers
from matplotlib import cbook
from PIL import Image

from data_pipelines.episode import Frames
from data_pipelines.errors import UserError
from gap_jax.backbones import backbone as backbones
from gap_jax.backbones import feature_cache
from gap_jax.backbones.backbone import Backbone, preprocess, unpack

NAME = "facebook/dinov2-small"


def photographs(count, size):
    photograph = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    return np.stack([np.asarray(photograph.rotate(40 * turn).resize((size, size))) for turn in range(count)])


@pytest.fixture(scope="module")
def reference():
    return transformers.Dinov2Model.from_pretrained(NAME).eval()


def reference_outputs(reference, images):
    processor = transformers.BitImageProcessorPil.from_pretrained(NAME, do_resize=False, do_center_crop=False)
    with torch.no_grad():
        return reference(**processor(list(images), return_tensors="pt"), output_hidden_states=True)


@pytest.mark.parametrize(("size", "count"), [(224, 1), (224, 3), (518, 1), (518, 3)])
def test_patch_tokens_match_transformers_on_real_weights(reference, size, count):
    images, backbone = photographs(count, size), Backbone(NAME, size, (3, -1), "float32")
    ours = jax.jit(backbone.model.apply)(backbone.params, preprocess(images, size)).reshape(count, -1, 2, 384)
    theirs = reference_outputs(reference, images)
    np.testing.assert_allclose(ours[:, :, 1], theirs.last_hidden_state[:, 1:], atol=1e-3, rtol=0)
    np.testing.assert_allclose(ours[:, :, 0], reference.layernorm(theirs.hidden_states[3])[:, 1:].detach(), atol=1e-3)


def test_bfloat16_features_point_the_same_way(reference):
    images = photographs(1, 224)
    ours = np.asarray(unpack(Backbone(NAME, 224, (-1,), "bfloat16")(images)), np.float32).reshape(-1, 384)
    theirs = reference_outputs(reference, images).last_hidden_state[0, 1:]
    assert torch.cosine_similarity(torch.tensor(ours), theirs).min() > 0.99


def test_frames_are_encoded_once_for_each_backbone(tiny_backbone, monkeypatch):
    calls, encode = [], backbones.encode
    monkeypatch.setattr(backbones, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    images = photographs(3, 40)

    def features(images, layers=(-1,)):
        backbone = Backbone(str(tiny_backbone), 56, layers, "float32")
        return np.asarray(feature_cache.cached_features(backbone, Frames.encode(images)))

    first = features(images)
    np.testing.assert_array_equal(features(images), first)
    assert len(calls) == 1 and first.shape == (3, 4, 4, 16)
    np.testing.assert_array_equal(features(images[::-1]), first[::-1])
    assert not np.array_equal(features(images, layers=(1,)), first)


def test_a_large_batch_gives_each_image_its_own_features(tiny_backbone):
    backbone, images = Backbone(str(tiny_backbone), 56, (-1,), "float32"), photographs(6, 40)
    np.testing.assert_array_equal(backbone(images)[4:], backbone(images[4:]))


def test_cut_off_weights_are_refused_before_they_are_needed(tiny_backbone, tmp_path):
    weights = shutil.copytree(tiny_backbone, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"model.safetensors is cut off"):
        Backbone(str(tmp_path / "model"), 56, (-1,), "float32")
