"""The rule `growing-graph`; `page.md` explains it."""
