"""What a failed model call means, and what to try next."""
