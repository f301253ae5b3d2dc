"""Tables in; text, charts and pages out. Nothing here knows the engine."""
