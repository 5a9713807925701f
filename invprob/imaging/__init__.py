"""One call for each common imaging job."""
