"""The model bundle, prediction and export."""
