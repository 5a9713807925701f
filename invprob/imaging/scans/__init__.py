"""Tomography, from raw counts to a volume."""
