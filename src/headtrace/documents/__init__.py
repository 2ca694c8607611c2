"""Users' files, read as the text that a person sees in them."""
