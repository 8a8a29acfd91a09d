"""AG-UI: the client sends its whole list of messages, and the session holds the true one."""
