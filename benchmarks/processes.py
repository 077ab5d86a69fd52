"""Runs Python as a user would, in a process of its own, and measures it."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines import storage

USUAL_CACHE = storage.cache_root().parent


class Measured(NamedTuple):
    seconds: float
    peak_mb: float  # without its workers
    cores_busy: float
    printed: str


def start(*arguments: Any, cache: Path, **streams: Any) -> subprocess.Popen:
    """`cache` stands in for ~/.cache, but for the pre-trained models."""
    models = os.environ.get("HF_HOME") or str(USUAL_CACHE / "huggingface")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMPILATION")}
    variables |= {"XDG_CACHE_HOME": str(cache), "HF_HOME": models}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=variables, text=True, **streams)


def python(*arguments: Any, cache: Path = USUAL_CACHE) -> Measured:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        started, child, peak_kb = time.perf_counter(), start(*arguments, cache=cache, stdout=out, stderr=log), 0
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            # Not `ru_maxrss`, which starts from this process's own size.
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.02)
        seconds, (_, failed, usage) = time.perf_counter() - started, ended
        out.seek(0), log.seek(0)
        assert not failed, (arguments, log.read()[-2000:])
        return Measured(seconds, peak_kb / 1024, (usage.ru_utime + usage.ru_stime) / seconds, out.read().strip())


def command(*arguments: Any, cache: Path = USUAL_CACHE) -> Measured:
    return python("-m", "gap_jax", *arguments, cache=cache)
