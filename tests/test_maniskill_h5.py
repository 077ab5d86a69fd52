import json

import h5py
import numpy as np
import pytest

from data_pipelines import maniskill_h5
from data_pipelines.errors import UserError


def write_file(folder, count=12, task="StackCube-v1", **changes):
    path = folder / "trajectory.h5"
    with h5py.File(path, "w") as file:
        for number in range(count):
            file[f"traj_{number}/actions"] = np.full((3, 8), number, np.float32)
    episodes = [
        {"episode_id": n, "episode_seed": 50 + n, "control_mode": "pd_joint_pos"} | changes for n in range(count)
    ]
    options = {"obs_mode": "none", "robot_uids": "panda"}
    record = {"env_info": {"env_id": task, "env_kwargs": options}, "episodes": episodes[::-1]}
    path.with_suffix(".json").write_text(json.dumps(record))
    return path


def test_episodes_are_matched_by_id_in_numeric_order(tmp_path):
    file = maniskill_h5.open_file(write_file(tmp_path))
    assert [(file.read(n).seed, file.read(n).actions[0, 0]) for n in (2, 10)] == [(52, 2), (60, 10)]
    assert file.options == {"robot_uids": "panda"}


def test_a_recorded_failure_is_no_demonstration(tmp_path):
    assert not maniskill_h5.open_file(write_file(tmp_path, success=False)).read(0).success


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".h5", lambda path: path.write_bytes(path.read_bytes()[:900]), "cut off"),
        (".json", lambda path: path.write_bytes(path.read_bytes()[:90]), "not valid JSON"),
        (".json", lambda path: path.write_text(path.read_text().replace('id": 11', 'id": 12')), "Copy both"),
        (".json", lambda path: path.unlink(), "copy both files"),
        (".json", lambda path: path.write_text('{"episodes": []}'), "env_info.env_id"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, suffix, damage, message):
    path = write_file(tmp_path)
    damage(path.with_suffix(suffix))
    with pytest.raises(UserError, match=f"trajectory{suffix}.*{message}"):
        maniskill_h5.open_file(path)


def test_only_the_joined_episode_is_faulted(planner_demos):
    file = maniskill_h5.open_file(planner_demos / "StackCube-v1" / "trajectory.none.pd_ee_delta_pos.physx_cpu.h5")
    faults = {t.name: t.damage for t in map(file.read, range(len(file.episodes))) if t.damage}
    assert list(faults) == ["traj_4"]
    assert "after step 107" in faults["traj_4"]
