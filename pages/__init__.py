"""Shows judged results to the user, with one class for each kind of result.

Nothing is measured or judged here. A function's first word says what it gives:

- `format_…` gives a number as text, and `name_…` a noun phrase;
- `describe_…` gives a sentence, or a part of one;
- `show_…` gives blocks of a page, which `formats/` renders as Markdown, HTML or plain text;
- `tabulate_…` gives a table for a CSV file or a DataFrame;
- `plot_…` gives a `Plot`, which is drawn only when it is needed, by a `draw_…` function.
"""
