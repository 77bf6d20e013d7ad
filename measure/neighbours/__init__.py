"""The kNN graph of an embedding, and the figures (statistics) that are measured on it.

`search` finds the neighbours. `shown`, `transfer` and `mixing` measure how well they predict a
cell's biology, how well they predict its label, and how they mix cell types and batches. `maps`
lays the graph out in a plane.
"""
