"""Losses and penalties."""

from invprob.convex import penalties as penalties
