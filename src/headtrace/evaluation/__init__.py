"""Metrics, baselines and labelled tasks."""
