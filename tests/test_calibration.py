import json

import jax
import numpy as np
import pytest
import toy
from test_conversion import write

from data_pipelines import calibration
from data_pipelines.episode import Camera
from data_pipelines.errors import UserError
from gap_jax.geometry import View

CLEAN = """\
image:
  width: 28
  height: 28
  camera_matrix: [[14, 0, 13.5], [0, 14, 13.5], [0, 0, 1]]
  dist_coeffs: [0.001, 0, 0, 0, 0]
  camera_to_base: [[1, 0, 0, 0.6], [0, -1, 0, 0], [0, 0, -1, 0.5], [0, 0, 0, 1]]
wrist_image:
  width: 28
  height: 28
  camera_matrix: [[14, 0, 13.5], [0, 14, 13.5], [0, 0, 1]]
  gripper_to_camera: [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.1], [0, 0, 0, 1]]
"""


def read(tmp_path, text, **saving):
    (tmp_path / "cameras.yaml").write_text(text, **saving)
    return repr(calibration.read(tmp_path / "cameras.yaml"))


@pytest.mark.parametrize("resize", [None, (56, 14)])
def test_a_file_gives_fixed_and_wrist_cameras_their_poses_at_every_step(tmp_path, toy_episodes, resize):
    original = toy_episodes[0]
    columns = {camera.name: original.frames[camera.name].decode() for camera in toy.CAMERAS}
    columns |= {"action": original.actions, "gripper_pose": original.arrays["gripper_pose"]}
    read(tmp_path, CLEAN)
    dataset = write(tmp_path / "data", [columns], calibration=tmp_path / "cameras.yaml", resize=resize)
    assert [(c.mount, c.distortion) for c in dataset.spec.cameras] == [("fixed", [0.001] + [0] * 7), ("wrist", None)]
    for camera in toy.CAMERAS:
        np.testing.assert_allclose(dataset[0].arrays[camera.extrinsics], original.arrays[camera.extrinsics], atol=1e-6)
        expected = [[28, 0, 27.5], [0, 7, 6.5], [0, 0, 1]] if resize else toy.intrinsics(28)
        np.testing.assert_allclose(dataset[0].arrays[camera.intrinsics][5], expected)
    read(tmp_path, CLEAN.replace("width: 28", "width: 56"))
    with pytest.raises(UserError, match="calibrated at 56 x 28, but its frames are 28 x 28"):
        write(tmp_path / "other", [columns], calibration=tmp_path / "cameras.yaml")


@pytest.mark.parametrize(
    ("text", "saving"),
    [
        (CLEAN, {"encoding": "utf-8-sig", "newline": "\r\n"}),
        ("# Kamera über dem Tisch\n" + CLEAN, {"encoding": "utf-16", "newline": "\r\n"}),
        (CLEAN.replace("  ", "\t").replace("0.001", "1e-3").replace("1]]", "1.],]  # checked"), {}),
        (
            CLEAN.replace("[[14, 0, 13.5], [0, 14, 13.5], [0, 0, 1]]", "{rows: 3, data: [14,0,13.5,0,14,13.5,0,0,1]}"),
            {},
        ),
        (CLEAN.replace(", [0, 0, 0, 1]", ""), {}),
        ("// table 2\n" + CLEAN.replace(": ", ":\u00a0"), {"encoding": "utf-8"}),
        (json.dumps(calibration.yaml.safe_load(CLEAN), indent="\t"), {"encoding": "utf-8-sig"}),
    ],
)
def test_a_file_saved_on_windows_or_typed_by_hand_reads_the_same(tmp_path, text, saving):
    assert read(tmp_path, text, **saving) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("13.5", "13,5", "camera image: camera_matrix has 11 numbers, not 9. Use decimal points"),
        ("0.6]", "600]", "600 m away. Write lengths in metres"),
        ("[0, -1, 0, 0]", "[0, 1, 0, 0]", "does not begin with a rotation"),
        ("[0, 0, 0, 1]", "[0.6, 0, 0.5, 1]", "row by row"),
        ("dist_coeffs", "dist_coefs", "Did you mean dist_coeffs?"),
        ("wrist_image:", "image:", "given twice"),
        ("dist_coeffs: [0.001, 0, 0, 0, 0]", "base_to_camera: 1", "exactly one of"),
        ("0.001", "!!python/name:os.getcwd x", "not a number"),
        (CLEAN, "", "names no cameras"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message.replace("?", r"\?")):
        read(tmp_path, CLEAN.replace(old, new))


def test_projection_through_a_lens_matches_opencv_and_does_not_fold_back():
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)  # it needs libGL
    lens, matrix = [-0.3, 0.01, 0.002, -0.001, 0.0, 0.02, 0, 0], np.array([[300, 0, 320], [0, 310, 240], [0, 0, 1.0]])
    points = np.random.default_rng(0).uniform([-0.6, -0.5, 1], [0.6, 0.5, 2], (20, 3))
    view = View.of(Camera("a", 480, 640, "fixed", lens), {"a_intrinsics": matrix, "a_extrinsics": np.eye(4)})
    pixels, seen = jax.jit(View.project)(view, np.vstack([points, [1.9, 0, 1]]))
    np.testing.assert_allclose(
        pixels[:-1], cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, np.array(lens))[0][:, 0], atol=1e-3
    )
    assert seen.tolist() == [True] * 20 + [False]  # the polynomial puts the last point at the image's middle
