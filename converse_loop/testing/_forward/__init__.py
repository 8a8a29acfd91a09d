"""A script that has a model on the user's own machine answer, through any server with OpenAI's chat completions."""

import itertools
from collections.abc import Callable, Iterator

from .._request import Json, Request
from .._steps import Live, LocalAnswer, Piece, Step
from .completion import Completion
from .endpoint import Endpoint, Exchange
from .faults import ForwardingFault
from .request import chat_request


def forward(
    url: str, *, model: str | None = None, api_key: str | None = None, timeout: float = 900.0
) -> Callable[[Request], Step]:
    """A script for `LocalBedrock` that passes each request to an OpenAI-style server, such as Ollama or llama.cpp.

    `url` is the API's root, such as "http://localhost:11434/v1". Prompts go nowhere else: no proxy is used, and no
    redirect is followed. The server is asked for `model`, or else for the request's own. `timeout` is the longest
    silence, in seconds. Replies have the service tier "local", whose price is unknown.
    """
    endpoint = Endpoint(url, api_key, timeout)

    def answer(request: Request) -> LocalAnswer:
        completion = Completion(request)
        try:
            exchange = endpoint.post(chat_request(request, model or request["modelId"]))
            chunks = exchange.chunks()
            # A fault that comes before any content is an error's status, as on Bedrock, and not an event of a stream.
            first = list(itertools.islice(chunks, 1))
        except ForwardingFault as fault:
            return LocalAnswer(error=fault.error)
        rest = _relay(completion, itertools.chain(first, chunks), exchange)
        if request.stream:
            return LocalAnswer(live=Live(rest, exchange.close))
        return next(item for item in rest if isinstance(item, LocalAnswer))

    return answer


def _relay(completion: Completion, chunks: Iterator[Json], exchange: Exchange) -> Iterator[Piece | LocalAnswer]:
    try:
        for chunk in chunks:
            yield from completion.add(chunk)
        yield from completion.held_back()
        ending = completion.answer()
    except ForwardingFault as fault:
        ending = LocalAnswer(error=fault.error)
    except (LookupError, TypeError, AttributeError) as damage:
        ending = LocalAnswer(error=exchange.unreadable(repr(damage)).error)
    finally:
        exchange.close()
    yield ending
