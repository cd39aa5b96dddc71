"""The plots of a study, and how they look."""
