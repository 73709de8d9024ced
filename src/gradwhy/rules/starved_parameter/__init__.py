"""The rule `starved-parameter`; `page.md` explains it."""
