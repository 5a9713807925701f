"""Array primitives, threads and compiled loops."""
