defaults:
  - _self_
  - accuracy

lowest_accuracy:
  _target_: cfbench.metrics.forgetting.lowest_accuracy
  better: higher
  min_phases: 2
