"""What is asked: which cells are tested, and which targets are read from them."""
