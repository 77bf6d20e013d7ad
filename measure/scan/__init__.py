"""The search for a model's blind spots, between labels and within them."""
