"""The report of one model.

`report.py` holds all that is known of the model, and `results.py` adds the tables and methods that
a user gets. The other files are the parts of its page.
"""
