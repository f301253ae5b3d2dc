"""A synthetic stand-in for the paper's ECG study. `signals` and `network` import torch."""
