"""The folder that `diastole export` writes."""
