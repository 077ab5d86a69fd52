"""Colours, textures and shapes, in two sets. The reporting set appears in reported shifts and nowhere else."""

import colorsys
import dataclasses

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

Colour = Float[np.ndarray, "3"]
TEXELS = 256


@dataclasses.dataclass(frozen=True)
class Looks:
    hues: tuple[tuple[int, int], ...]  # ranges in degrees, which keep clear of the tasks' red, green and blue
    patterns: tuple[str, ...]
    shapes: tuple[str, ...]
    shade: tuple[float, float]  # what an object's saturation and value are multiplied by, at the most

    def colour(self, rng: np.random.Generator, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
        hue = rng.uniform(
            *self.hues[rng.choice(len(self.hues), p=(widths := np.ptp(self.hues, axis=1)) / widths.sum())]
        )
        return np.array(colorsys.hsv_to_rgb(hue % 360 / 360, rng.uniform(*saturation), rng.uniform(*value)))

    def texture(self, rng: np.random.Generator, saturation: tuple[float, float]) -> UInt8[np.ndarray, "side side 3"]:
        """Two colours, mixed by one of the patterns."""
        x, y = np.mgrid[:TEXELS, :TEXELS] // rng.integers(3, 12)
        noise = Image.fromarray(rng.random(rng.integers(4, 200, size=2), np.float32)).resize((TEXELS, TEXELS))
        patterns = {
            "blotches": np.asarray(noise).clip(0, 1),
            "checks": (x + y) % 2,
            "stripes": x % 2,
            "dots": (x & y) % 2,
        }
        blend = patterns[rng.choice(self.patterns)][..., None] * rng.uniform(0.1, 0.6)
        first, second = (self.colour(rng, saturation, (0.25, 0.9)) for _ in range(2))
        return np.round(255 * (first + blend * (second - first))).astype(np.uint8)


REPORTING = Looks(((50, 68), (172, 192), (278, 305)), ("checks", "stripes"), ("capsule", "cross"), (0.65, 1.0))
DEVELOPMENT = Looks(
    ((28, 42), (200, 212), (318, 332)), ("blotches", "dots"), ("box", "cylinder", "sphere"), (1.0, 0.55)
)
# What the proxy and augmentation draw from: every hue but those of the reporting set.
TRAINING = dataclasses.replace(DEVELOPMENT, hues=((72, 168), (196, 274), (309, 406)), patterns=("blotches",))
