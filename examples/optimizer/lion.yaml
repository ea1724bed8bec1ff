_target_: lion.Lion
lr: 2**-11
