"""Answer as pages, figures and tables. It computes nothing."""
