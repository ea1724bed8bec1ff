_target_: lamb.LAMB
lr: 2**-9
