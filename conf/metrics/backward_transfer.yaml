defaults:
  - _self_
  - accuracy

backward_transfer:
  _target_: cfbench.metrics.forgetting.backward_transfer
  better: higher
  min_phases: 2
