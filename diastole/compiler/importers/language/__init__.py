"""Language models from a hub or a folder, as integer programs that generate text."""
