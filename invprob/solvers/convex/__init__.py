"""Any convex loss and penalty: the problem, its methods, and the loop that certifies them."""
