"""The report of one model: `results.py` is what a user gets, and the other files are the parts of its page."""
