"""Kernels, their spaces of functions, and sampling as a linear operator."""

from invprob.rkhs import kernels as kernels
