import errno
import json
import pathlib

import pytest
import toy
from test_maniskill_h5 import write_file

from gap_jax import config, run_folder
from gap_jax.cli import main


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config=gap3", "Did you mean gap3d?"),
        ("--config=gap:papr", "variant 'papr'"),
        ("--config.train.step=3", "Did you mean train.steps?"),
        ("--config.train.steps=many", "many"),
        ("--config.train.steps=0", "train.steps is 0"),
        ("--config.train.learning_rate=nan", "train.learning_rate is nan"),
        ("--config.data.num_demos=-1", "data.num_demos is -1"),
        ("--config.data.image_size=99999", "at most 2048"),
        ("--config.head.denoiser=rnn", "Choose from: mlp, unet"),
        ("--config.head.widths=(1.5,)", "whole numbers"),
        ("--config.execute_steps=99", "head.horizon"),
        ("--config.data.path=nowhere.h5", "nowhere.h5, which does not exist"),
        ("--config.backbone.name=/no/such/model", "could not be fetched"),
        ("--episodes=3", "Unknown option or field --episodes"),
        ("--config.eval.shift=lightning", "Did you mean lighting?"),
        ("--config.eval.shift=table:3cm", "cannot take :3cm"),
        ("--config.eval.shift=calibration:1cm:2cm", "once each"),
        ("--config.adapter.pooler=average", "pretrain.steps must be 0"),
        ("stray", "Unexpected argument 'stray'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_folder_free(tmp_path, refused, argument, message):
    assert message in refused("run", f"--workdir={tmp_path}", argument)
    assert not (tmp_path / "config.json").exists()


def test_too_few_demonstrations_and_another_task_are_refused_before_any_replay(tmp_path, refused):
    arguments = ["run", f"--workdir={tmp_path}", f"--config.data.path={write_file(tmp_path)}"]
    assert "holds 12 episodes, and 13 are needed" in refused(*arguments, "--config.data.num_demos=13")
    assert "demonstrations are of StackCube-v1" in refused(*arguments, "--config.task=PickCube-v1")


def test_another_controller_of_the_same_width_is_refused(tmp_path, tiny, refused, toy_dataset):
    message = refused(
        "run", *tiny("gap", tmp_path, data__path=toy_dataset, data__control_mode="pd_ee_target_delta_pose")
    )
    assert "--config.data.control_mode=pd_ee_delta_pose" in message


def test_scenes_of_the_demonstrations_are_refused_before_training(tmp_path, tiny, refused, toy_dataset):
    assert "Scene 1 is both" in refused(
        "run", *tiny("gap", tmp_path, data__path=toy_dataset, task="StackCube-v1", eval__first_seed=1)
    )


def test_a_folder_keeps_its_config_and_its_data(tmp_path, tiny, refused, toy_episodes):
    data = toy.write_dataset(tmp_path / "data", toy_episodes)
    arguments = ["collect", *tiny("gap", tmp_path / "run", data__path=data)]
    assert main(arguments) == main(arguments) == 0
    message = refused(*arguments, "--config.seed=1", "--config.head.horizon=8")
    assert "seed: 0 there, 1 now" in message and "head.horizon: 16 there, 8 now" in message
    with run_folder.exclusive(tmp_path / "run"):
        assert "Another gap-jax" in refused(*arguments)
    data.rename(tmp_path / "old")
    toy.write_dataset(tmp_path / "new", toy_episodes[:2]).rename(data)
    assert "no longer those" in refused(*arguments)


def test_someone_elses_folder_is_left_alone(tmp_path, refused):
    (tmp_path / "checkpoints").mkdir()
    assert "not our run" in refused("run", f"--workdir={tmp_path}")
    (tmp_path / "config.json").write_text(json.dumps({"lr": 1}))
    assert "not written by gap-jax" in refused("run", f"--workdir={tmp_path}")
    assert "no trained policy" in refused("eval", tmp_path)


def test_a_full_disk_gets_one_message(tmp_path, tiny, refused, toy_dataset, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pathlib.Path, "write_bytes", full)
    assert "The disk is full" in refused("collect", *tiny("gap", tmp_path, data__path=toy_dataset))


def test_the_paper_variant_and_a_users_own_file_load(tmp_path):
    paper = config.load("gap:paper", ["--config.seed", "3"])
    assert (paper.head.denoiser, paper.head.sampler, paper.pretrain.steps, paper.seed) == ("unet", "ddpm", 10_000, 3)
    (tmp_path / "mine.py").write_text("from gap_jax.configs.gap import get_config")
    assert config.load(f"{tmp_path}/mine.py", []).method == "pooled"


def test_without_a_simulator_doctor_says_what_to_install_and_training_runs(tmp_path, tiny, toy_dataset, python):
    script = """
import sys
sys.modules.update(dict.fromkeys(["mani_skill", "sapien", "torch", "rattler", "robosuite"]))
from gap_jax import cli, doctor
del doctor.CHECKS["weights"]
print(cli.main(["doctor"]), cli.main(["train", *sys.argv[1:]]))
"""
    printed = python("-c", script, *tiny("gap", tmp_path, data__path=toy_dataset, pretrain__steps=0))
    assert (
        "FAILED  renderer: ManiSkill is not installed. In a checkout of gap_jax, run "
        '`pip install ".[maniskill]" && pip install --no-deps mani-skill==3.0.1`.'
    ) in printed
    assert printed.split()[-2:] == ["1", "0"]
