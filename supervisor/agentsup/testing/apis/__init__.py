"""For each real CLI: the API that it speaks, and how to point it at ours."""

from .claude import Claude
from .codex import Codex
from .dialect import Dialect
from .gemini import Gemini
from .opencode import Opencode

DIALECTS: dict[str, Dialect] = {"codex": Codex(), "claude": Claude(), "gemini": Gemini(), "opencode": Opencode()}
