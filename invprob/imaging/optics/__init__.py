"""Point spread functions: simple shapes, microscopes, and those measured from stars or beads."""
