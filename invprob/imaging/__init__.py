"""One call for each common imaging job."""

from invprob.imaging import psfs as psfs
