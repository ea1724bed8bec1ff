_target_: cfbench.methods.regularisers.L2Init
strength: 0.001  # of the squared distance from the initial weights
