"""Every verdict is made here, from figures alone."""
