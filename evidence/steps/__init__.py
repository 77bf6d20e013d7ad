"""The functions that jobs run. They import heavy libraries inside, so that a warm run loads none."""
