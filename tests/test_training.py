import dataclasses
import shutil
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import training_job
from training_job import SETTINGS, objective

from data_pipelines import storage
from data_pipelines.errors import UserError
from data_pipelines.table import Column
from gap_jax.training import checkpoints
from gap_jax.training.loop import fit
from gap_jax.training.step import Trainer, ema_decay


def devices(count):
    return {"XLA_FLAGS": f"--xla_force_host_platform_device_count={count}"}


def everything(folder):
    checkpoint = checkpoints.latest(folder / "checkpoints")
    return jax.tree.leaves([checkpoints.read_item(checkpoint, item) for item in ("model", "progress")])


def losses(folder):
    return [(row["step"], row["loss"]) for row in storage.read_json_lines(folder / "metrics.jsonl")]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    fit("Test", folder, SETTINGS, 0, objective)
    return folder


def test_7_steps_and_13_in_a_new_process_equal_20_bit_for_bit(tmp_path, uninterrupted, python):
    python(training_job.__file__, tmp_path, 7)
    assert checkpoints.latest(tmp_path / "checkpoints").name == "7"
    (tmp_path / "checkpoints" / "14.orbax-checkpoint-tmp" / "model").mkdir(parents=True)  # a save cut short
    fit("Test", tmp_path, SETTINGS, 0, objective)
    for ours, theirs in zip(everything(tmp_path), everything(uninterrupted), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert losses(tmp_path) == losses(uninterrupted)


@pytest.mark.parametrize(("first", "second"), [(8, 8), (8, 1), (8, 2), (1, 8)])
def test_any_number_of_devices_trains_alike_and_restores_the_other(tmp_path, uninterrupted, python, first, second):
    if first != second:
        python(training_job.__file__, tmp_path, 7, **devices(first))
    python(training_job.__file__, tmp_path, **devices(second))
    for ours, theirs in zip(everything(tmp_path), everything(uninterrupted), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_streamed_data_trains_alike_and_a_slow_source_shows_as_data_wait(tmp_path, uninterrupted, monkeypatch):
    take = Column.take
    monkeypatch.setattr(Column, "take", lambda column, rows: time.sleep(0.05) or take(column, rows))
    fit("Test", tmp_path, dataclasses.replace(SETTINGS, device_data_gb=0), 0, objective)
    np.testing.assert_allclose(losses(tmp_path), losses(uninterrupted), rtol=1e-5)
    assert storage.read_json_lines(tmp_path / "metrics.jsonl")[0]["data_wait"] > 0.01


def test_a_loss_that_is_not_finite_stops_the_run_and_is_not_saved(tmp_path):
    broken = dataclasses.replace(objective(), constants={"scale": np.full(3, np.nan)})
    with pytest.raises(UserError, match="not finite at step 1"):
        fit("Test", tmp_path, SETTINGS, 0, lambda: broken)
    assert checkpoints.latest(tmp_path / "checkpoints") is None


def test_a_checkpoint_that_would_not_fit_is_not_begun(tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(OSError, match="No space left on device"):
        fit("Test", tmp_path, SETTINGS, 0, objective)
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_finished_stage_prepares_nothing(uninterrupted):
    assert fit("Test", uninterrupted, SETTINGS, 0, pytest.fail).name == "20"


def test_a_damaged_checkpoint_is_named(tmp_path, uninterrupted):
    checkpoint = shutil.copytree(uninterrupted / "checkpoints" / "20", tmp_path / "20")
    for path in (checkpoint / "model").rglob("d/*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match="is damaged"):
        checkpoints.read_model(checkpoint)


def test_rate_scales_and_the_average_follow_their_formulas():
    def init(key):
        return {"slow": jnp.zeros(()), "fast": jnp.zeros(())}

    trainer = Trainer(init, lambda params, *_: (params["slow"] + params["fast"], {}), SETTINGS, {"slow": 0.1})
    one_step = {"row": np.zeros((1, 16), int)}
    first = jax.device_get(trainer.advance(trainer.init(0), {}, {}, one_step)[0])
    second, _ = trainer.advance(first, {}, {}, one_step)
    assert first.params["slow"] == pytest.approx(0.1 * first.params["fast"]) and first.params["fast"] < 0
    kept = 1 - 2**-0.75
    assert second.ema["fast"] == pytest.approx(kept * first.params["fast"] + (1 - kept) * second.params["fast"])
    assert ema_decay(10**9) == pytest.approx(0.9999)
