"""Many conversations at once, resumably, within the quota."""

from ..errors import BatchStopped
from ._batch import run_batch
from ._row import Outcome

__all__ = ["BatchStopped", "Outcome", "run_batch"]
