"""A batch on Temporal, which does the queueing and the durability. It needs the extra `temporal`."""

from importlib.util import find_spec

from agentsup_harnesses.errors import UsageError

if not find_spec("temporalio"):
    raise UsageError("Temporal support is not installed", "in a clone of agentsup: pip install '.[temporal]'")
