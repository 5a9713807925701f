"""A camera's noise, as an image shows it."""
