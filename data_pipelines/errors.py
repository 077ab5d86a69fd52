"""The errors that users are shown."""

import difflib
import errno
import traceback
from collections.abc import Iterable

STOPPED_STATUS = 143  # as if SIGTERM had ended the process, which schedulers take as a reason to start it again
SIMULATOR_PACKAGES = {"maniskill": "mani-skill==3.0.1", "robosuite": "robosuite==1.5.2"}


class UserError(Exception):
    """Bad input or a broken set-up. The message names the cause and the remedy, and is printed without a traceback."""


class Damaged(UserError):
    """One episode cannot be used, and the others may be. The message is the reason alone."""


class Stopped(BaseException):
    """SIGTERM has been obeyed, and the same command resumes."""


def bucket_path_in(error: BaseException) -> str | None:
    """The one that was being used. The clients behind etils.epath raise errors that share no base class."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    paths = (
        str(frame.f_locals.get("self")) for frame in frames if frame.f_globals.get("__name__") == "etils.epath.gpath"
    )
    return next((path for path in paths if path.startswith("gs://")), None)


def explain(error: BaseException) -> str | None:
    """A message for whatever the user can mend. Anything else is our fault, and keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    # Orbax and its storage library report a full disk in errors of their own.
    if any(text in str(error) for text in ("No space left on device", "Disk quota exceeded")):
        return (
            "The disk is full. Make room, or move the run (--workdir) or the cache (XDG_CACHE_HOME) to a larger one. "
            "Finished work is kept, and the same command resumes."
        )
    if path := bucket_path_in(error):
        return (
            f"{path} cannot be used ({' '.join(str(error).split())}). Check its name, the network and your "
            "credentials, which `gcloud auth application-default login` renews."
        )
    if isinstance(error, OSError) and error.errno in errno.errorcode and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return None


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean {close[0]}? " if close else ""


def how_to_install(simulator: str) -> str:
    commands = f'pip install ".[{simulator}]" && pip install --no-deps {SIMULATOR_PACKAGES[simulator]}'
    return f"In a checkout of gap_jax, run `{commands}`"
