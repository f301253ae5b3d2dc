"""The bundled sweeps, and the published values that they are compared with."""
