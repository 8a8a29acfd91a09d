"""One module per contender, each with a `Contender` class that uses its library as its documentation does.

`Contender(connections=None)` has `run(prompt)` and `arun(prompt)`, which return the answer, `stream(prompt)`, which
returns the pieces of text as they were delivered, and `batch(items, concurrency)`, which returns the answers.
Settings are the defaults, apart from turn limits, and the connection pool where `connections` is given.
"""

from concurrent.futures import ThreadPoolExecutor


class Peer:
    def batch(self, items, concurrency):
        with ThreadPoolExecutor(concurrency) as pool:
            return list(pool.map(self.run, (item["prompt"] for item in items)))


def pool_config(connections):
    from botocore.config import Config

    return Config(max_pool_connections=connections) if connections else None
