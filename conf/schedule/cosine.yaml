_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: ???  # updates until the step size is least; after that it rises again
eta_min: 0.0
