"""The rule `untrained-parameter`; `page.md` explains it."""
