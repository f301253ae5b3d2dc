"""G-estimation of a blip of unknown form, averaged over the terms that it might have."""
