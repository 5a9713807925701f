"""Kernels, their spaces of functions, and sampling as a linear operator."""
