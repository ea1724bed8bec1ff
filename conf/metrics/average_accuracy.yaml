defaults:
  - _self_
  - accuracy

average_accuracy:
  _target_: cfbench.metrics.forgetting.average_accuracy
  better: higher
