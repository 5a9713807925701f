"""The Tikhonov solver with its planner and methods, and the solvers built on it."""
