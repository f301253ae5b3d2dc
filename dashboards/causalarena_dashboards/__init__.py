"""Tables in, text out. Nothing here knows the engine."""
