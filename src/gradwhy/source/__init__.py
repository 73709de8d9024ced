"""The user's text: files, syntax trees, and what can be read from them."""
