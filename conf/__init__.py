"""Hydra groups and experiments, installed as `fl_aver.conf`."""
