"""The catalogue of operators on arrays."""
