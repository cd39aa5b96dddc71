"""Records goldens from the installed engines. Run it as `python -m tests.recorder`; see CONTRIBUTING.md."""
