_target_: first_release.Line
