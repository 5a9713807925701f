"""Choosing λ: a spectral model of the problem, and the rules that read it."""

from invprob.selection import rules as rules
