_target_: first_release.DriftingL2
strength: 0.1
