"""Paths as arguments. `Path` alone would take gs://bucket for a local folder named "gs:"."""

from pathlib import Path

from data_pipelines.errors import UserError


def folder_argument(text: str) -> Path:
    """A local folder, or one in a bucket."""
    from data_pipelines import buckets

    return buckets.locate(text)


def local_argument(text: str) -> Path:
    if "://" in text:
        raise UserError(f"{text} must be a local path here. Work on a local one, and copy it to or from the bucket.")
    return Path(text).expanduser()
