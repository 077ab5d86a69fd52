"""On a disc that lies 1 m from a camera, where a pixel spans 1 cm."""

import numpy as np
import pytest

from gap_jax.adapters.grouping import Points
from gap_jax.evaluation import keypoint_metrics as metrics
from gap_jax.evaluation.keypoint_survey import KeypointSurvey
from gap_jax.evaluation.tracking_survey import TrackingSurvey
from gap_jax.sim.truth import Sight, Truth

PIXELS = np.dstack(np.meshgrid(range(101), range(101)))
INTRINSICS = np.array([[100, 0, 50], [0, 100, 50], [0, 0, 1.0]])
NAN = [np.nan, np.nan]


def truth(x=50, turned=False):
    """The object is at pixel (x, 50), and a distractor at (90, 90)."""
    mask = 2 * (np.linalg.norm(PIXELS - [x, 50], axis=-1) <= 20) + 3 * (np.linalg.norm(PIXELS - 90, axis=-1) <= 5)
    poses = np.array([np.eye(4)] * 3)
    poses[1, :3] = np.c_[[[0, -1, 0], [1, 0, 0], [0, 0, 1]] if turned else np.eye(3), [(x - 50) / 100, 0, 1]]
    return Truth(
        ["gripper", "disc", "distractor0"], poses, {"image": Sight(mask, np.ones((101, 101)), INTRINSICS, np.eye(4))}
    )


DISC = truth().sights["image"].mask == 2


def test_the_share_on_an_object_counts_points_outside_the_image_as_off_it():
    assert metrics.share_on(DISC, np.array([[50, 50], [69.6, 50], [70.6, 50], [-51, 50], [50, 500]])) == 0.4


@pytest.mark.parametrize(
    ("points", "share"), [([[50, 50]], 0.25), ([[50, 50]] * 3, 0.25), ([[40, 50], [60, 50]], 0.5), ([[72, 50]], 0)]
)
def test_coverage_counts_each_part_once_and_only_points_on_the_object(points, share):
    assert metrics.coverage(DISC, np.array(points, float)) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("later", "millimetres"), [([60, 60], 0), ([63, 64], 50), ([60, 50], 100)])
def test_a_point_slides_by_its_distance_from_the_surface_that_it_lay_on(later, millimetres):
    survey = KeypointSurvey({})
    for point, world in (([60, 50], truth()), (later, truth(60, turned=True))):
        survey.measure((0, "trained", "image"), Points(np.array([[point, [5, 5], NAN]], float)), 0, world)
    row = next(row for row in survey.rows() if row["entity"] == "disc")
    assert (row["slide_mm"], row["slides"], row["on_entity"]) == (pytest.approx(millimetres, abs=1e-6), 1, 0.5)


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        ([50, 50], [61, 50], "execution"),
        ([50, 50], NAN, "execution"),
        ([5, 5], [60, 50], "mask"),
        (NAN, [60, 50], "mask"),
        ([50, 50], [30, 50], "drift"),
        ([50, 50], [70, 50], "correspondence"),
        ([50, 50], [90, 90], "distractor"),
    ],
)
def test_each_failure_gets_its_first_cause(first, later, cause):
    survey = TrackingSurvey()
    for point, world in ((first, truth()), (later, truth(60))):
        survey.measure(7, 0, {"image": np.array([point], float)}, world)
    summary = survey.summary([7])
    assert summary["causes"] == {"7": cause} and sum(summary["failures"].values()) == 1
    if first == [50, 50] and later != NAN:
        assert summary["error_pixels"] == {"image": pytest.approx(np.linalg.norm(np.subtract(later, [60, 50])))}
