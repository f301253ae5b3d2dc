"""From fits to measures with Monte Carlo errors, and from measures to ranks."""
