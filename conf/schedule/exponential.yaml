_target_: torch.optim.lr_scheduler.ExponentialLR
gamma: 0.9999  # the factor at each update
