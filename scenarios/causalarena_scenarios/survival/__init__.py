"""Scenarios of "Neural Network Assisted Estimation for the Structural Nested Accelerated Failure Time Models"."""
