"""The errors that users are shown."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad input or a broken set-up. The message names the cause and the remedy, and is printed without a traceback."""


class Damaged(UserError):
    """One episode cannot be used, and the others may be. The message is the reason alone."""


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean {close[0]}? " if close else ""
