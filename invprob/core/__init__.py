"""Spaces, operator algebra, offers of structure, Krylov methods and results."""

# First, because it loads the modules that both subclass it and implement its methods.
from invprob.core import operator as operator
