"""The study: its keys, how they are read from a file or a call, and the studies that ship.

A study says which cells to read, what to ask of them, and which model answers. The errors that
users are meant to read are here too, as nearly every other folder raises them.
"""
