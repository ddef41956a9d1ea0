"""Each framework's arrays, and where it has them, its operator and its switch."""
