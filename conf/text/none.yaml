_target_: null
