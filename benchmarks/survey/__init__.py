"""Every feature beside its fastest peer, or a floor, on inputs that nothing was tuned to."""
