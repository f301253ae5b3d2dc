"""Running blocks of fits, in this process or on Ray."""
