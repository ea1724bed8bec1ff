_target_: torch.optim.lr_scheduler.StepLR
step_size: 1000  # updates between cuts
gamma: 0.5
