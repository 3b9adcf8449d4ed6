"""Users' names in a picture."""

from typing import Any

# Without these, matplotlib reads a name with dollar signs as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
