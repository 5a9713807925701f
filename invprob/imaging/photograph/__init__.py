"""Deblurring under a prior of similar patches."""
