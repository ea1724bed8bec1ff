"""One learner in plain PyTorch: the definition of an update, which every engine is held to."""
