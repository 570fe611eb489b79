_target_: fl_aver.federation.privacy.Privacy
