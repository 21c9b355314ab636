"""The MLIR importer."""
