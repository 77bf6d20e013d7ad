"""Checks that stop a study which would otherwise get a confident and wrong answer."""
