"""Rewrites image.hdf5 with robosuite's recorder and robomimic's own scripts, which the project does not install.

It needs robosuite 1.4.1 and robomimic 0.3.0. The actions are made up, by `action`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

EPISODES, STEPS = 11, 3


def action(episode):
    return np.array([0, 0, -1, 0, 0, episode / 100, -1])


def run_script(name, *arguments):
    subprocess.run([sys.executable, "-m", f"robomimic.scripts.{name}", *map(str, arguments)], check=True)


def record(folder):
    import robosuite
    from robosuite.scripts.collect_human_demonstrations import gather_demonstrations_as_hdf5
    from robosuite.wrappers import DataCollectionWrapper

    settings = {"env_name": "Lift", "robots": "Panda"}
    settings["controller_configs"] = robosuite.load_controller_config(default_controller="OSC_POSE")
    task = robosuite.make(**settings, has_offscreen_renderer=False, use_camera_obs=False)
    task._check_success = lambda: True  # only successes are kept
    recorder = DataCollectionWrapper(task, f"{folder}/episodes")
    for episode in range(EPISODES):
        recorder.reset()
        for _ in range(STEPS):
            recorder.step(action(episode))
    recorder.close()
    gather_demonstrations_as_hdf5(f"{folder}/episodes", folder, json.dumps(settings))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(folder)
        run_script("conversion.convert_robosuite", "--dataset", raw := f"{folder}/demo.hdf5")
        cameras = ["--camera_names", "agentview", "robot0_eye_in_hand", "--camera_height=16", "--camera_width=16"]
        run_script("dataset_states_to_obs", "--dataset", raw, "--output_name=image.hdf5", "--done_mode=2", *cameras)
        with (
            h5py.File(f"{folder}/image.hdf5", "r+") as full,
            h5py.File(Path(__file__).with_name("image.hdf5"), "w") as small,
        ):
            for episode in full["data"].values():
                del episode.attrs["model_file"]  # large, and full of one machine's paths
            for name in full:
                full.copy(name, small)
