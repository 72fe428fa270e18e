"""opencode: `opencode run --format json`."""

from ..harness import Harness
from . import config, errors, invocation, stream, wrap

HARNESS = Harness(
    name="opencode",
    title="opencode",
    programs=("opencode", "opencode2"),
    package="opencode-ai",
    tested="1.19.5",
    also_tested={"@opencode/cli": "2.2.5"},
    home=config.HOME,
    logins=(config.DATA,),
    keys=config.keys,
    data_folders=config.DATA_FOLDERS,
    invoke=invocation.invoke,
    probe=invocation.probe,
    probe_environment=invocation.probe_environment,
    config_files=config.files,
    directory=lambda args: config.GRAMMAR.scan(args).value("--dir"),
    is_read_only=lambda args: config.GRAMMAR.scan(args).value("--agent") == "plan",
    reader=stream.OpencodeReader,
    recognises=stream.recognises,
    rules=errors.RULES,
    wrapper=wrap.WRAPPER,
    fork_flags=("--fork",),
    needs_allow=True,
    usage_in_stream=True,
)
