_target_: cfbench.objectives.TD
