"""The record of a session's model calls, from which each request can be rebuilt as it was sent."""
