"""One class for each result, with its tables, sentences and figures."""
