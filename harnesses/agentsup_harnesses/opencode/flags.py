"""The flags of `opencode run`."""

from ..argv import Grammar

GRAMMAR = Grammar(
    none="--continue|-c --fork --auto|--yolo|--dangerously-skip-permissions --pure --thinking --print-logs --share"
    " --interactive|-i --mini --demo --help|-h --version|-v",
    one="--model|-m --session|-s --agent --format --dir --variant --command --attach --port --password|-p"
    " --username|-u --log-level",
    optional="--title",
    many="--file|-f",
    yargs=True,
)
