"""The errors that fastcbm raises on purpose. Each says what is wrong, where, and what to do."""


class FastcbmError(Exception):
    """The work failed, through no fault of its input."""


class InputError(FastcbmError, ValueError):
    """A file, a text or a setting cannot be used as given."""


class Interrupted(KeyboardInterrupt):
    """The user stopped the work. The message says what was kept."""
