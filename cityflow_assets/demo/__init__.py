"""Synthetic source files, so that every pipeline can be tried offline."""
