"""Deblurring of stars and fluorescence under a prior on log f."""
