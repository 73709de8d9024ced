"""The rule `step-before-backward`; `page.md` explains it."""
