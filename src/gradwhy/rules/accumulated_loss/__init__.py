"""The rule `accumulated-loss`; `page.md` explains it."""
