"""The loop as pure logic: no I/O, clock or threads."""
