"""Has TFDS write a dataset, converts it, and prints what TensorFlow reads back: FOREIGN OURS DATA_DIR."""

import json
import sys

import numpy as np
import tensorflow_datasets as tfds

from gap_jax.cli import main

foreign, ours, data_dir = sys.argv[1:]
kinds = tfds.features
tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or a builder looks for itself in a public bucket


class Lab(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        observation = {
            "top": kinds.Image(shape=(8, 10, 3)),
            "raw": kinds.Tensor(shape=(8, 8, 3), dtype=np.uint8, encoding="zlib"),
            "depth": kinds.Image(shape=(8, 8, 1), dtype=np.uint16),
            "time": kinds.Tensor(shape=(1,), dtype=np.float64, encoding="bytes"),
            "natural_language_instruction": kinds.Text(),
        }
        action = {"arm": kinds.Tensor(shape=(2,), dtype=np.float32), "fingers": np.int64}
        step = {"observation": observation, "action": action, "is_first": np.bool_, "is_last": np.bool_}
        return tfds.core.DatasetInfo(
            builder=self, features=kinds.FeaturesDict({"steps": kinds.Dataset(step)}), disable_shuffling=True
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples(range(5)), "validation": self._generate_examples([7, 8])}

    def _generate_examples(self, episodes):
        for e in episodes:
            yield (
                e,
                {
                    "steps": [
                        {
                            "observation": {
                                "top": np.full((8, 10, 3), 10 * e + t, np.uint8),
                                "raw": np.full((8, 8, 3), t, np.uint8),
                                "depth": np.zeros((8, 8, 1), np.uint16),
                                "time": np.array([1.7e9 + t / 10]),
                                "natural_language_instruction": "go",
                            },
                            "action": {"arm": np.float32([e, t]), "fingers": 1},
                            "is_first": t == 0,
                            "is_last": t == 3,
                        }
                        for t in range(4)
                    ]
                },
            )


sharding = tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
Lab(data_dir=foreign).download_and_prepare(download_config=sharding)
assert main(["convert", foreign, ours, "--map=action=action/arm+action/fingers", "--drop_last_step"]) == 0

totals = {}
for split, episodes in tfds.builder("mine", data_dir=data_dir).as_dataset().items():
    steps = [next(episode["steps"].batch(10_000).as_numpy_iterator()) for episode in episodes]
    actions = np.concatenate([step["action"] for step in steps])
    totals[split] = [len(steps), len(actions), actions.sum(dtype=float)]
print(json.dumps([totals, steps[0]["observation"]["time"].ravel().tolist()]))
