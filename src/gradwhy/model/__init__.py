"""Evidence, findings and edits as plain data."""
