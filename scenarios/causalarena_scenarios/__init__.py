"""The built-in scenarios and sweeps."""
