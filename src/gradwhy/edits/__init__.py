"""The kinds of edit from which rules make their candidates. They know the source and evidence, but no rule."""
