"""The studies that `--study example` and `--study bone-marrow` name."""
