"""Notice a NaN or an infinity in the step that makes it, and find where it was born."""
