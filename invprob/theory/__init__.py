"""Problems that are known only approximately, and bounds on the error of their solutions."""
