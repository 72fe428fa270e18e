"""Apart from the code that raises it, which is imported only when it is needed."""

from agentsup_harnesses.exceptions import Error


class WorkspaceError(Error):
    """A snapshot or a worktree could not be made, read or removed."""

    exit_code = 78
