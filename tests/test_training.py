import dataclasses
import os
import shutil
import signal
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import training_job
from training_job import SETTINGS, member, objective

from data_pipelines import storage
from data_pipelines.errors import Stopped, UserError
from data_pipelines.table import Column, StoredRows
from gap_jax.training import checkpoints
from gap_jax.training.loop import fit, fit_together
from gap_jax.training.step import Given, Trainer, ema_decay, make_mesh


def devices(count):
    return {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={count}"}


def everything(folder):
    checkpoint = checkpoints.latest(folder / "checkpoints")
    return jax.tree.leaves([checkpoints.read_item(checkpoint, item) for item in ("model", "progress")])


def losses(folder):
    return [(row["step"], row["loss"]) for row in storage.read_json_lines(folder / "metrics.jsonl")]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    fit("Test", member(folder))
    return folder


def test_7_steps_and_13_in_a_new_process_equal_20_bit_for_bit(tmp_path, uninterrupted, python):
    python(training_job.__file__, tmp_path, 7)
    assert checkpoints.latest(tmp_path / "checkpoints").name == "7"
    (tmp_path / "checkpoints" / "14.orbax-checkpoint-tmp" / "model").mkdir(parents=True)  # a save cut short
    fit("Test", member(tmp_path))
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
    fit("Test", member(tmp_path, device_data_gb=0))
    np.testing.assert_allclose(losses(tmp_path), losses(uninterrupted), rtol=1e-5)
    assert storage.read_json_lines(tmp_path / "metrics.jsonl")[0]["data_wait"] > 0.01


def test_rows_on_disk_equal_those_in_memory_and_hold_no_file_open(tmp_path):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 9999, (rng.integers(3, 9), 2, 3), np.uint16) for _ in range(40)]
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"{number}.npy", array)
    for kept in (slice(None), slice(1, None), slice(-1)):
        column = Column([StoredRows.of(tmp_path / f"{number}.npy")[kept] for number in range(40)])
        whole = np.concatenate([array[kept] for array in arrays])
        np.testing.assert_array_equal(column.load(), whole, strict=True)
        np.testing.assert_array_equal(column.take(rows := rng.integers(0, len(whole), 50)), whole[rows], strict=True)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_a_loss_that_is_not_finite_stops_the_run_and_is_not_saved(tmp_path):
    broken = dataclasses.replace(objective(), constants={"scale": np.full(3, np.nan)})
    with pytest.raises(UserError, match="not finite at step 1"):
        fit("Test", member(tmp_path, 0, lambda: broken))
    assert checkpoints.latest(tmp_path / "checkpoints") is None


def test_a_checkpoint_that_would_not_fit_is_not_begun(tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(OSError, match="No space left on device"):
        fit("Test", member(tmp_path))
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_finished_stage_prepares_nothing(uninterrupted):
    assert list(fit("Test", member(uninterrupted, 0, pytest.fail))) == ["head"]


def test_a_damaged_checkpoint_is_named(tmp_path, uninterrupted):
    checkpoint = shutil.copytree(uninterrupted / "checkpoints" / "20", tmp_path / "20")
    for path in (checkpoint / "model").rglob("d/*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match="is damaged"):
        checkpoints.read_model(checkpoint)


def test_rate_scales_and_the_average_follow_their_formulas():
    def init(key):
        return {"slow": jnp.zeros(()), "fast": jnp.zeros(())}

    mesh = make_mesh(jax.devices(), 1)
    trainer = Trainer(init, lambda params, *_: (params["slow"] + params["fast"], {}), SETTINGS, {"slow": 0.1}, mesh)
    one_step = Given({}, np.float32([0.01]), np.float32([0])), {}, {"row": np.zeros((1, 1, 16), int)}
    first = jax.device_get(trainer.advance(jax.tree.map(lambda x: np.array([x]), trainer.init(0)), *one_step)[0])
    second = jax.device_get(trainer.advance(first, *one_step)[0])
    assert first.params["slow"] == pytest.approx(0.1 * first.params["fast"]) and first.params["fast"] < 0
    kept = 1 - 2**-0.75
    assert second.ema["fast"] == pytest.approx(kept * first.params["fast"] + (1 - kept) * second.params["fast"])
    assert ema_decay(10**9) == pytest.approx(0.9999)


def test_a_pack_gives_each_run_what_it_would_get_alone_although_one_diverges(tmp_path, uninterrupted):
    def other_data():
        table = {key: Column([column.load()[:37][::-1]]) for key, column in objective().table.items()}
        return dataclasses.replace(objective(), table=table, constants={"scale": np.full(3, 0.5)})

    changes = {"seed": 1, "make_objective": other_data, "learning_rate": 3e-3, "weight_decay": 0.1}
    members = [member(tmp_path / "wild", learning_rate=1e30), member(tmp_path / "a"), member(tmp_path / "b", **changes)]
    wild, *_ = fit_together("Test", members)
    assert "not finite" in str(wild) and checkpoints.latest(tmp_path / "wild" / "checkpoints") is None
    fit("Test", member(tmp_path / "alone", **changes))
    for packed, alone in [(tmp_path / "a", uninterrupted), (tmp_path / "b", tmp_path / "alone")]:
        for ours, theirs in zip(everything(packed), everything(alone), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert losses(tmp_path / "a") != losses(tmp_path / "b")


def test_a_pack_spreads_over_the_mesh(tmp_path, uninterrupted, python):
    python(training_job.__file__, tmp_path, PACK="1", **devices(8))
    for ours, theirs in zip(everything(tmp_path / "0"), everything(uninterrupted), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_sigterm_saves_a_checkpoint_from_which_the_run_goes_on_unchanged(tmp_path):
    long = {"steps": 150, "checkpoint_every": 1000}
    with pytest.raises(Stopped):
        fit(
            "Test",
            dataclasses.replace(member(tmp_path / "a", **long), sink=lambda row: signal.raise_signal(signal.SIGTERM)),
        )
    assert checkpoints.latest_step(tmp_path / "a" / "checkpoints") == 100
    fit_together("Test", [member(tmp_path / "a", **long), member(tmp_path / "b", **long)])
    for ours, theirs in zip(everything(tmp_path / "a"), everything(tmp_path / "b"), strict=True):
        np.testing.assert_array_equal(ours, theirs)
