_target_: fl_aver.federation.runtime.Runtime
