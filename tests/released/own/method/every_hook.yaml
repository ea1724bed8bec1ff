_target_: first_release.EveryHook
strength: 0.01
