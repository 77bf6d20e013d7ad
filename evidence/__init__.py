"""What claims may ask of a study: the class `Evidence`, and the work that stands behind it."""
