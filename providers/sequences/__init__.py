"""Sequences of any length, served in pieces to a net that carries its state from minibatch to minibatch."""

from providers.sequences.provider import SequenceDataProvider
from providers.sequences.saving import save_sequences

__all__ = ["SequenceDataProvider", "save_sequences"]
