import errno
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from data_pipelines import storage
from data_pipelines.errors import UserError


def test_a_killed_build_is_not_taken_for_complete(tmp_path, python):
    python(
        "-c",
        "import os, sys, pathlib; from data_pipelines import storage;"
        "storage.build_once(pathlib.Path(sys.argv[1]), lambda partial: ((partial / 'half').touch(), os._exit(0)))",
        tmp_path / "item",
    )
    assert not (tmp_path / "item").exists()
    storage.build_once(tmp_path / "item", lambda partial: (partial / "whole").touch())
    assert [path.name for path in (tmp_path / "item").iterdir()] == ["whole"]


def test_a_failed_build_gives_its_space_back(tmp_path):
    def fill_the_disk(partial):
        (partial / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError):
        storage.build_once(tmp_path / "item", fill_the_disk)
    assert not list(tmp_path.rglob("half"))


def test_workers_that_want_the_same_folder_build_it_once(tmp_path):
    builds = []
    with ThreadPoolExecutor(4) as threads:
        for _ in range(4):
            threads.submit(storage.build_once, tmp_path / "item", lambda partial: (time.sleep(0.05), builds.append(1)))
    assert builds == [1]


def test_a_log_line_cut_by_a_kill_is_dropped(tmp_path):
    (tmp_path / "log").write_text('{"step": 1}\n{"step": 2')
    assert storage.read_json_lines(tmp_path / "log") == [{"step": 1}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{\r\n"task": "Würfel"\r\n}', encoding=encoding, newline="")
    assert storage.read_json(tmp_path / "a.json") == {"task": "Würfel"}


def test_a_newer_format_is_refused():
    with pytest.raises(UserError, match=r"format version 2.*Upgrade"):
        storage.require_format({"format_version": 2}, 1, "folder")
