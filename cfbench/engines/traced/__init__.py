"""Running a learner from traces of its own code, compiled or stacked. `stack` tells the whole story."""
