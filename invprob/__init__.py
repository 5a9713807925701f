"""Linear inverse problems and kernel learning: one Tikhonov solver, with certificates.

Names load on first use, so that importing the package costs next to nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
