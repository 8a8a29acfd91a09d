"""Converse's messages and parts, and the plain values that every layer shares."""
