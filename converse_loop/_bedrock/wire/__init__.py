"""Sending a request, and reading what comes back."""
