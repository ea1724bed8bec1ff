_target_: cfbench.methods.replay.Replay
strength: 0.3
capacity: 20
samples: 4
