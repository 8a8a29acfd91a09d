"""All that the ways in know of a loop's insides: how to start a run, what a session holds, and a loop's traits."""

from typing import TYPE_CHECKING

from .._bedrock.recovery.failures import advise, fault_of
from .._core.request import OwnContext
from .._loop import complete, start
from .._run.history import StoredCall, StoredHistory
from .._run.model import Demand, ModelTurn
from .._run.run import BatchRow, Run
from .._run.setup import Approver
from .._run.threads import spawn
from .._tools.reading_only import reading_only
from ..sessions._lease import holding
from ..sessions._migration import hides_its_owner
from ..sessions._store import ANONYMOUS, erase
from .asking import is_written_call, settings, system_text, traits
from .changing import declared_tools, remote_tool, rerouted, stubbed, with_tools
from .reading import RunSummary, claim, has_heard, history, metadata, open_database, run_summary
from .starting import check_arguments, check_parts, connect, first_calls, private_logs, require_prices

if TYPE_CHECKING:  # Importing it would load sqlite3.
    from ..sessions._sqlite.database import Database as Database

__all__ = [
    "ANONYMOUS",
    "Approver",
    "BatchRow",
    "Demand",
    "ModelTurn",
    "OwnContext",
    "Run",
    "RunSummary",
    "StoredCall",
    "StoredHistory",
    "advise",
    "check_arguments",
    "check_parts",
    "claim",
    "complete",
    "connect",
    "declared_tools",
    "erase",
    "fault_of",
    "first_calls",
    "has_heard",
    "hides_its_owner",
    "history",
    "holding",
    "is_written_call",
    "metadata",
    "open_database",
    "private_logs",
    "reading_only",
    "remote_tool",
    "require_prices",
    "rerouted",
    "run_summary",
    "settings",
    "spawn",
    "start",
    "stubbed",
    "system_text",
    "traits",
    "with_tools",
]
