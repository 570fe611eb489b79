"""Arms x seeds x folds for one config."""
