"""The functions behind both the Python facade and the command line."""
