"""Kernels that are generated from a trace of the learner's own code. `stack` tells the whole story."""
