"""A package, so that workers in new processes import these tests and no installed namesake."""
