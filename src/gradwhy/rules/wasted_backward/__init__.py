"""The rule `wasted-backward`; `page.md` explains it."""
