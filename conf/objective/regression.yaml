_target_: cfbench.objectives.Regression
