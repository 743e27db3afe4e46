"""Datasets and the task streams cut from them. Nothing here knows a model."""
