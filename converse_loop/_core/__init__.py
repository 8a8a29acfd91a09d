"""The loop as pure logic: no I/O, clock or threads.

A `State` never changes. A transition is a function from one state to the next, so it happens whole or not at all,
wherever Ctrl-C lands. `steps` says which is due. `opening`, `deciding` and `bare` have those that begin a run,
`progress` those of its calls, `children` those of loops used as tools, and `transitions` the rest. `repeats` has the
rules for a call that the model makes again.
"""
