"""The ways in which a run ends early."""

from gpumodel.errors import UserError


class NonFiniteError(UserError):
    """A cost or a weight turned NaN or infinite."""


class OutOfMemory(UserError):
    """The host's memory ran out during a run."""
