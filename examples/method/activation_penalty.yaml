_target_: activation_penalty.ActivationPenalty
strength: 0.1
