"""The sizes and ranges that a routine shares with its compiled twins."""

# Radial kernels
LINE = 64  # bytes of one feature in a panel of points
STRIP = 512  # columns evaluated at a time
REACH = 64.0  # rounding scaled coordinates beyond this would cost kernel values two digits
FAR = 1e15  # far enough for every kernel to vanish, near enough for float32 to hold its square

# Projections
CHUNK = 256  # bytes of a sum that stay in registers
STEEPEST = 2  # the bound on the slopes of a `Pencils`, in columns per row
BESIDE = 0.25  # so close to the row of their point, lines miss the image: that row is left out

# Quadratic programs over a box
BOX_SIZE = 2**12  # an index below it fits into the last bits of a float32 score

# Patches
SIDE = 8  # of a patch, in pixels
LANES = 16  # reference patches that are matched at a time
LEAST_RIDGE = 1e-4  # of a Gram matrix's trace, so that float32 can invert it
TAG = 2**12 - 1  # the last bits of a float32 distance, which hold the number of the offset
