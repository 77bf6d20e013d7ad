"""What the models that read a cell as tokens have in common."""
