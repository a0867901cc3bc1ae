"""Failures that are reported in one line, without a traceback."""


class CmlmiError(Exception):
    """The job could not be done. The message names the cause and the remedy."""

    exit_status = 1


class InputError(CmlmiError):
    """The call or its input is wrong."""

    exit_status = 2
