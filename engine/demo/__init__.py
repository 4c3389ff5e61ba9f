"""A synthetic hospital network and the studies that run on it."""
