"""Responses to a condition: which ones the RNA shows, and how much of each a model keeps."""
