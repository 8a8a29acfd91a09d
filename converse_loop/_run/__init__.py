"""The drivers: they carry out the steps that the core names, for sync and async callers alike."""
