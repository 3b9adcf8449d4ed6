"""The base of every error that the user can cure."""

from providers.errors import UserError, install_advice

__all__ = ["UserError", "install_advice"]
