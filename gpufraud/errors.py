"""Errors that the user can act on. The CLI prints them without a traceback."""


class InputError(ValueError):
    """A file, setting or request is wrong. The message names the place and what to do."""
