"""The 3-D lift: fuses every camera's sightings, now and from earlier calls, into a pose for each anchor.

Heatmaps propose places, close-ups judge and refine them, and a Kalman filter takes in their rays. Whenever the tracked
place stops looking like the anchor, it has to compete with new proposals, so a wrong first detection is replaced.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from gap_jax.anchors import heatmaps
from gap_jax.anchors.closeups import Gaze, Sighting, close_up, normalised
from gap_jax.anchors.priors import CELL, Priors
from gap_jax.geometry import View, transform

PROPOSALS, FINALISTS = 40, 4
MATCH_LIMITS = (-3.0, 6.0)  # one camera cannot veto what another sees clearly: its view may be blocked
UNSEEN_SCORE, CONFIDENT = -1000.0, 4.0
SWITCH_MARGIN, SWITCH_DISTANCE = 1.0, 0.025
DRIFT = 0.002  # metres that an anchor may move between calls
PIXEL_ERROR = 0.7
NEAR_GRIPPER = 0.025  # closer, an anchor is left alone: the fingers are then easier to find than the object
YAWS = np.linspace(-1, 1, 241, dtype=np.float32)  # of an anchor's range
WAVE_WEIGHTS = np.array([0.3, 0.3, 1.0], np.float32)
YAW_LOYALTY = 0.15  # among equally good yaws, the one nearest to the gripper's wins


class Belief(NamedTuple):
    position: Float[Array, "... 3"]
    covariance: Float[Array, "... 3 3"]
    score: Float[Array, "..."]  # how well recent close-ups of that place matched
    yaw_votes: Float[Array, "... yaws"]
    yaw: Float[Array, "..."]

    @classmethod
    def blank(cls, anchors: int) -> "Belief":
        shapes = [(3,), (3, 3), (), YAWS.shape, ()]
        blank = cls(*(jnp.zeros((anchors, *shape)) for shape in shapes))
        return blank._replace(score=jnp.full(anchors, UNSEEN_SCORE, jnp.float32))

    @property
    def poses(self) -> Float[Array, "anchors 4"]:
        return jnp.column_stack([self.position, self.yaw])


class Evidence(NamedTuple):
    """All cameras' close-ups of one place. Rays are summed in information form."""

    score: Float[Array, ""]
    information: Float[Array, "3 3"]
    pull: Float[Array, "3"]  # information times the way from the place to the rays
    yaw_votes: Float[Array, " yaws"]


@dataclasses.dataclass(frozen=True)
class Scene:
    """What the cameras show at one call."""

    images: list[UInt8[Array, "height width 3"]]
    views: list[View]
    heatmaps: Callable[[], list[Float[Array, "anchors cells+1"]]]
    network: Callable[[Array, Array], Sighting]
    gripper: Float[Array, "4"]
    goal: Float[Array, "3"]

    def examine(self, anchor: Array, places: Float[Array, "n 3"], yaws: Float[Array, " yaws"]) -> Evidence:
        found = []
        for image, view in zip(self.images, self.views, strict=True):
            gazes = jax.vmap(Gaze.towards, (None, 0))(view, places)
            pictures = jax.lax.optimization_barrier(jax.vmap(close_up, (None, None, 0))(image, view, gazes))
            sightings = jax.tree.map(lambda x: x[:, anchor], self.network(pictures, gazes.axes))
            found.append(jax.vmap(weigh, (None, 0, 0, None))(view, gazes, sightings, yaws))
        return jax.tree.map(lambda *parts: sum(parts), *found)


def weigh(view: View, gaze: Gaze, sighting: Sighting, yaws: Float[Array, " yaws"]) -> Evidence:
    in_view = view.project(gaze.centre)[1]
    variance = sighting.error**2 + (PIXEL_ERROR * gaze.distance / view.intrinsics[0, 0]) ** 2
    weight = in_view * jax.nn.sigmoid(sighting.match) ** 4 / variance
    point = gaze.to_space(sighting.offset)
    ray = normalised(point - gaze.origin)
    information = weight * (jnp.eye(3) - jnp.outer(ray, ray))
    votes = weight * (WAVE_WEIGHTS * (gaze.yaw_waves(yaws) * sighting.waves).sum(-1)).sum(-1)
    return Evidence(
        in_view * sighting.match.clip(*MATCH_LIMITS), information, transform(information, point - gaze.centre), votes
    )


def fuse(mean: Array, covariance: Array, place: Array, evidence: Evidence) -> tuple[Array, Array]:
    """A Gaussian belief after the evidence that was gathered at `place`."""
    with jax.default_matmul_precision("highest"):
        covariance = jnp.linalg.solve(jnp.eye(3) + covariance @ evidence.information, covariance)
        return mean + covariance @ (evidence.pull + evidence.information @ (place - mean)), covariance


def plausibility(places: Float[Array, "... 3"], prior: Priors) -> Float[Array, "..."]:
    return -0.25 * (((places - prior["centre"]) / prior["spread"])[..., :2] ** 2).sum(-1)


def yaws_of(prior: Priors) -> Float[Array, " yaws"]:
    return jnp.asarray(prior["yaw"] + prior["yaw_range"] * YAWS)


def choose(condition: Array, new: Belief, old: Belief) -> Belief:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def follow(scene: Scene, anchor: Array, belief: Belief, prior: Priors) -> Belief:
    """Looks again where the anchor was."""
    evidence = jax.tree.map(lambda x: x[0], scene.examine(anchor, belief.position[None], yaws_of(prior)))
    drift = jnp.diag(jnp.minimum(DRIFT, prior["spread"] / 4) ** 2)
    return Belief(
        *fuse(belief.position, belief.covariance + drift, belief.position, evidence),
        score=(belief.score + evidence.score + plausibility(belief.position, prior)) / 2,
        yaw_votes=belief.yaw_votes / 2 + evidence.yaw_votes,
        yaw=belief.yaw,
    )


def search(scene: Scene, maps: list[Array], key: Array, anchor: Array, belief: Belief, prior: Priors) -> Belief:
    """Looks wherever the anchor might be, and takes the best place if it beats the one in hand."""

    def refine(place: Array, evidence: Evidence) -> tuple[Array, Array]:
        """From nothing but the usual height, which fixes the depth along a single camera's ray."""
        spread = jnp.array([CELL, CELL, prior["spread"][2]])
        return fuse(place.at[2].set(prior["centre"][2]), jnp.diag(spread**2), place, evidence)

    jitter_key, noise_key = jax.random.split(key)
    jitter = jax.random.uniform(jitter_key, (3,), minval=-0.5, maxval=0.5) * np.array([CELL, CELL, 0])
    cells = jitter + prior["centre"] + prior["cells"]
    supports = [heatmaps.support(view, heatmap[anchor], cells) for view, heatmap in zip(scene.views, maps, strict=True)]
    # The noise spreads the search over later calls when the heatmaps have no opinion.
    promise = sum(supports) + plausibility(cells, prior) + 0.5 * jax.random.gumbel(noise_key, (len(cells),))
    promise = jnp.where(np.arange(len(cells)) < prior["cell_count"], promise, -np.inf)
    proposals = cells[jax.lax.top_k(promise, PROPOSALS)[1]]
    evidence = scene.examine(anchor, proposals, yaws_of(prior))
    best = jax.lax.top_k(evidence.score + plausibility(proposals, prior), FINALISTS)[1]
    finalists = jax.vmap(refine)(proposals, evidence)[0][best]
    evidence = scene.examine(anchor, finalists, yaws_of(prior))
    scores = evidence.score + plausibility(finalists, prior)
    place, score, evidence = jax.tree.map(lambda x: x[jnp.argmax(scores)], (finalists, scores, evidence))
    rival = Belief(*refine(place, evidence), score, evidence.yaw_votes, belief.yaw)
    elsewhere = jnp.linalg.norm(rival.position - belief.position) > SWITCH_DISTANCE
    # Where nothing matches, the anchor is hidden, and most likely still where it was.
    better = score > jnp.maximum(belief.score + SWITCH_MARGIN, 0)
    return choose((belief.score <= UNSEEN_SCORE) | (elsewhere & better), rival, belief)


def settle(scene: Scene, belief: Belief, prior: Priors) -> Belief:
    yaws, votes = yaws_of(prior), belief.yaw_votes / (jnp.abs(belief.yaw_votes).max() + 1e3)
    yaw = yaws[jnp.argmax(votes + YAW_LOYALTY * jnp.cos(yaws - scene.gripper[3]))]
    declared = belief._replace(position=jnp.asarray(prior["centre"]), yaw=jnp.asarray(prior["yaw"]))
    return choose(jnp.asarray(prior["visual"]), belief._replace(yaw=yaw), declared)


def track(scene: Scene, key: Array, belief: Belief, priors: Priors, ahead: Bool[Array, " anchors"]) -> Belief:
    """Updates the anchors that lie `ahead`. Those behind stay where they were: their objects may have been moved."""
    priors = priors | {"centre": priors["centre"] + priors["follows_goal"][:, None] * scene.goal}
    anchors, keys = jnp.arange(len(ahead)), jax.random.split(key, len(ahead))
    unseen = priors["visual"] & (belief.score <= UNSEEN_SCORE)
    near = jnp.linalg.norm(belief.position - scene.gripper[:3], axis=-1) < NEAR_GRIPPER
    watched = priors["visual"] & ahead & ~near & ~unseen

    def search_for(lost: Array, belief: Belief) -> Belief:
        maps = scene.heatmaps()

        def one(row: tuple) -> Belief:
            return jax.lax.cond(row[0], lambda: search(scene, maps, *row[1:]), lambda: row[3])

        return jax.lax.map(one, (lost, keys, anchors, belief, priors))

    followed = jax.vmap(functools.partial(follow, scene))(anchors, belief, priors)
    belief = jax.vmap(choose)(watched, followed, belief)
    lost = unseen | (watched & (belief.score < CONFIDENT))
    # Only a search needs the backbone, which is most of a call's work.
    belief = jax.lax.cond(lost.any(), search_for, lambda _, belief: belief, lost, belief)
    return jax.vmap(choose)(ahead, jax.vmap(functools.partial(settle, scene))(belief, priors), belief)
