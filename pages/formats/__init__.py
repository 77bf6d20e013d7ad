"""Pages as blocks, and blocks as Markdown, HTML or text; charts, and how they are drawn and written."""
