"""Scores, and a model's report as one HTML page."""
