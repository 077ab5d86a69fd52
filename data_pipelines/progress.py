"""What users see while they wait."""

import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress_bar(label: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    """Shows progress and time left; in a log file, only every half minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, total=total, unit=unit, initial=done, mininterval=interval, maxinterval=60, delay=0.5, smoothing=0.1
    )


def tracked(label: str, items: Any, unit: str, total: int | None = None) -> Iterator[Any]:
    with progress_bar(label, len(items) if total is None else total, unit) as bar:
        for item in items:
            yield item
            bar.update()
