"""The one error that users are shown."""


class UserError(Exception):
    """Bad input or a broken set-up. The message names the cause and the remedy, and is printed without a traceback."""
