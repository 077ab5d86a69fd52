import jax
import numpy as np
import pytest
import torch
import toy
import transformers
from PIL import Image
from test_backbone import photographs

from data_pipelines.errors import UserError
from gap_jax.affordances import matching, regions, text, tracking
from gap_jax.affordances.following import TRACKED
from gap_jax.affordances.gate import GatedEncoder
from gap_jax.affordances.recovery import Recovery
from gap_jax.backbones.backbone import pack

CAMERA = toy.CAMERAS[0]


def test_sentence_embeddings_match_transformers():
    name, prompts = "sentence-transformers/all-MiniLM-L6-v2", ["hold", "Put it on the green cube!"]
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        means = torch.cat(
            [model(**tokenizer(prompt, return_tensors="pt")).last_hidden_state.mean(1) for prompt in prompts]
        )
    np.testing.assert_allclose(text.embed(name, prompts), torch.nn.functional.normalize(means), atol=1e-5)


def test_points_follow_a_moving_picture_and_vanish_at_its_edge_or_behind_something():
    frame = photographs(1, 224)[0]
    pixels = np.array([[100, 80], [120, 110], [222, 100], [np.nan, np.nan]], np.float32)
    moved = np.roll(frame, (2, 5), axis=(0, 1))
    moved[95:130, 105:145] = 128
    followed = tracking.follow(tracking.Track(frame, pixels), moved).pixels
    np.testing.assert_allclose(followed[0], [105, 82], atol=0.2)
    assert np.isnan(followed[1:]).all()


def scene(row, column):
    """Features that mark a square of 2 x 2 patches, whose left and right halves differ."""
    features = np.tile(np.float32([0, 0, 1]), (7, 7, 1))
    features[row : row + 2, column : column + 2] = [[1, 0, 0], [0, 1, 0]]
    return features


def test_a_marked_region_is_found_again_and_drifted_points_are_matched_anew():
    mask = np.zeros((28, 28), bool)
    mask[4:12, 4:12] = True
    selector = {"probes": regions.fit_probe(pack(scene(1, 1)), mask)[None]}
    tracker = tracking.Tracker(CAMERA, selector, matching.choose(scene(1, 1), mask, 4), np.zeros(4, int))
    first = tracker.anchor(tracker.advance(None, np.zeros((28, 28, 3), np.uint8)), pack(scene(1, 1)))
    assert mask[*first.pixels.astype(int).T[::-1]].all() and len(np.unique(first.pixels, axis=0)) == 4
    nudged = first._replace(pixels=first.pixels + np.float32(0.25))
    np.testing.assert_array_equal(tracker.anchor(nudged, pack(scene(1, 1))).pixels, nudged.pixels)
    np.testing.assert_allclose(tracker.anchor(first, pack(scene(4, 3))).pixels, first.pixels + np.array([8, 12]))
    assert np.isnan(tracker.anchor(first, pack(0 * scene(1, 1))).pixels).all()


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16", "ones"])
def test_a_mask_is_read_however_it_was_saved(tmp_path, mode):
    mask = np.random.default_rng(0).random((28, 28)) > 0.7
    picture = Image.fromarray(np.uint8(mask) * (1 if mode == "ones" else 255))
    picture.convert("L" if mode == "ones" else mode).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(regions.marked(f"image: {tmp_path}/mask.png", toy.CAMERAS)[1], mask)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ("10,12", "Begin it with the camera"),
        ("image:10;12", "X,Y;X,Y"),
        ("image:99,99", "marks none"),
        ("image:x.png", "cannot be read"),
    ],
)
def test_bad_marks_are_refused(marks, message):
    with pytest.raises(UserError, match=message):
        regions.marked(marks, toy.CAMERAS)


def test_hidden_points_have_no_weight_and_no_effect_and_without_the_gate_the_rest_weigh_the_same():
    points, visible = jax.random.normal(jax.random.key(0), (1, 5, 3)), np.array([[True, False, True, True, True]])
    encoder = GatedEncoder(8, 1, 2, gate=False)
    params, apply = jax.jit(encoder.init)(jax.random.key(0), points, visible), jax.jit(encoder.apply)
    summary, weights = apply(params, points, visible)
    np.testing.assert_array_equal(weights, visible / 4)
    np.testing.assert_array_equal(apply(params, points.at[0, 1].add(9), visible)[0], summary)


@pytest.mark.parametrize("holding", [False, True])
def test_a_displaced_gripper_sees_what_it_would_see_there_and_comes_back(holding):
    gripper, place = np.array([0.6, 0, 0.1]), np.array([0.6, 0, 0.1] if holding else [0.63, 0.02, 0.02])

    def row(offset):
        views = [toy.looking_down([0.6, 0.1, 0.5]), toy.looking_down(gripper + offset + np.array([0, 0, 0.1]), 0.4)]
        seen = {TRACKED: np.array([toy.project(view, place + holding * offset, toy.SIZE) for view in views])}
        for camera, view in zip(toy.CAMERAS, views, strict=True):
            seen |= {camera.extrinsics: view, camera.intrinsics: toy.intrinsics(toy.SIZE)}
        return seen | {"gripper_pose": np.r_[gripper + offset, 0, 1, 0, 0]}

    recovery = Recovery(toy.CAMERAS, np.arange(2), np.ones(2, bool), toy.ACTIONS, 0.01, 0.05, 0.02)
    given = row(np.zeros(3)) | {"slack": 1.0, "holding": holding, "actions": np.zeros((16, 7))}
    displaced = jax.jit(recovery.displace)(jax.random.key(1), given)
    offset = np.array(displaced["gripper_pose"][:3]) - gripper
    assert np.linalg.norm(offset) > 0.002
    for key, expected in row(offset).items():
        np.testing.assert_allclose(displaced[key], expected, atol=1e-4, err_msg=key)
    np.testing.assert_allclose(0.05 * np.sum(displaced["actions"], axis=0)[:3], -offset, atol=1e-6)
