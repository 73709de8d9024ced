"""Writing findings for people and for tools."""
