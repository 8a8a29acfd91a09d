"""A Lambda handler for a loop: direct invocations, API Gateway, function URLs and SQS."""

from ._handler import HandlerError, make_handler
from ._http import Caller

__all__ = ["Caller", "HandlerError", "make_handler"]
