"""A seeded simulation of the whole library, which uses its public interfaces alone.

`world` holds what really happened, `model` is the perverse model, `shop` the application, `ways` the ways in,
`episodes` the clients, and `oracles` what must hold. `python -m tests.system --help` runs it for longer.
"""
