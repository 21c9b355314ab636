"""From a stage to its loop nest."""
