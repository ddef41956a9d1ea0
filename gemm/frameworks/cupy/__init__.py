"""CuPy's arrays, and the switch for its own products."""
