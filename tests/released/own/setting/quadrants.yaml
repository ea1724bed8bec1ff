_target_: first_release.Quadrants
batch_size: 4
