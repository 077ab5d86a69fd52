"""Rewrites the datasets in this folder with LeRobot's own writer, which the project does not install.

Run it once with lerobot 0.4.4, for v30, and once with 0.3.3, for v21. The content is made up, by `frame`.
"""

import shutil
from pathlib import Path

import numpy as np

LENGTHS = (7, 12, 9, 5)


def frame(episode, step):
    """Flat colours survive a video codec, and tell which frame of which episode this is."""
    return {
        "observation.images.top": np.full((64, 96, 3), [20 + 18 * step, 30 + 60 * episode, 128], np.uint8),
        "observation.images.wrist": np.full((16, 16, 3), [step, episode, 7], np.uint8),
        "observation.state": np.array([episode, step, 0.5], np.float32),
        "action": np.array([step / 8, -episode], np.float32),
    }


def task(episode, step):
    return "größer" if episode == 2 and step > 3 else "stack"


if __name__ == "__main__":
    from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

    root = Path(__file__).with_name(CODEBASE_VERSION.replace(".", ""))
    shutil.rmtree(root, ignore_errors=True)
    kinds = {"observation.images.top": "video", "observation.images.wrist": "image"}
    features = {
        key: {
            "dtype": kinds.get(key, "float32"),
            "shape": value.shape,
            "names": ["height", "width", "channels"] if key in kinds else None,
        }
        for key, value in frame(0, 0).items()
    }
    dataset = LeRobotDataset.create("gap_jax/test", 30, root=root, features=features, video_backend="pyav")
    for episode, length in enumerate(LENGTHS):
        if CODEBASE_VERSION == "v3.0":  # two episodes in each file
            megabytes = 1e-6 if episode == 2 else 100
            dataset.meta.update_chunk_settings(data_files_size_in_mb=megabytes, video_files_size_in_mb=megabytes)
        for step in range(length):
            if CODEBASE_VERSION == "v3.0":
                dataset.add_frame(frame(episode, step) | {"task": task(episode, step)})
            else:
                dataset.add_frame(frame(episode, step), task(episode, step))
        dataset.save_episode()
    getattr(dataset, "finalize", list)()
    shutil.rmtree(root / "images", ignore_errors=True)
