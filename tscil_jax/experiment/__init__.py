"""Runs a method over a task stream: configs, checkpoints, metrics and reports."""
