# @package _global_
defaults:
  - override /model@_global_.model: split_mnist
  - override /objective@_global_.objective: classification
  - override /metrics@_global_.metrics:
      [average_accuracy, backward_transfer, forgetting, lowest_accuracy, accuracy, running_accuracy]

measure:
  every: 100  # a pass over the test set costs about as much as 25 updates

setting:
  _target_: cfbench.settings.split.SplitTasks
  dataset:
    _target_: torchvision.datasets.MNIST
  test_dataset: null  # by default the data set's own test part
  data_dir: ${data_dir}

  # `task`: each task has its own outputs, and only they compete. `domain`: the tasks share their outputs.
  # `class`: each class has an output, and all compete.
  scenario: class
  tasks: [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]  # the classes of each, in the order taught
  batch_size: 128
  epochs: 4  # for each task

  padding: 2  # black pixels on each side, before normalising
  mean: 0.1
  deviation: 0.2752

  probes_per_class: 10
  interference: ${protocol.interference}  # J is the 0/1 `error`, or the `objective`: cross-entropy

  presets:
    step_sizes:
      sgd: 0.01  # these three are those of Hsu et al. (2018)
      adam: 0.001
      adagrad: 0.01
      momentum: 0.001  # these are not tuned
      rmsprop: 0.001
      adamw: 0.001
