"""Tools: declaring them, checking calls to them, and turning what they return into results."""
