_target_: distillation.Distillation
strength: 0.1
period: 100  # updates between copies
