"""Losses and penalties."""

from invprob.convex import losses as losses
from invprob.convex import penalties as penalties
