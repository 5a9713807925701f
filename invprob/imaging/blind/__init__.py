"""Finding the psf from the blurred picture itself."""
