defaults:
  - _self_
  - accuracy

forgetting:
  _target_: cfbench.metrics.forgetting.forgetting
  better: lower
  min_phases: 2
