"""The kNN graph of an embedding, and the figures that are measured on it."""
