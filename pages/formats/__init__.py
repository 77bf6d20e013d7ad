"""Renders pages and plots, and writes them to files.

A page is a list of blocks (`blocks.py`), which can be rendered as Markdown, HTML or plain text.
"""
