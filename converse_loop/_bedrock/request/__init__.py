"""From a history and options to a request that this family accepts."""
