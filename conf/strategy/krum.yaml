_target_: fl_aver.federation.strategies.robust.Krum
faulty: 1
keep: null  # updates averaged: by default all but the faulty; 1 is the original Krum
