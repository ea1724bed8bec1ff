_target_: cfbench.objectives.Classification
