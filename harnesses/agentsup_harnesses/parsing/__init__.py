"""Reading what a CLI prints and is given: lines, command lines and schemas; and cutting long text.

Nothing here knows any one CLI. It uses only `errors`.
"""
