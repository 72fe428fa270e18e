"""The programs that the overhead benchmark measures: `python -m agentsup.bench.consumers NAME CLI`.

Each reads the same stream from the same stand-in CLI, imports only what it needs, and ends by printing JSON.
"""

import os
import sys
import time


def agentsup(cli: str) -> dict[str, float]:
    from importlib import import_module

    main = import_module("agentsup.cli").main  # From outside, as the console script does.
    if main(["run", "claude", "Go.", "--executable", cli, "--config", os.devnull]):
        raise SystemExit("the run failed")
    return {}


def sdk(cli: str) -> dict[str, float]:
    import asyncio
    from importlib import import_module

    sdk = import_module("claude_agent_sdk")

    async def main() -> None:
        async for message in sdk.query(prompt="Go.", options=sdk.ClaudeAgentOptions(cli_path=cli)):
            last = message
        assert isinstance(last, sdk.ResultMessage)

    asyncio.run(main())
    return {}


def floor(cli: str) -> dict[str, float]:
    """trio and a tagged union of empty structs: it decodes no field, and keeps nothing."""
    import subprocess

    import msgspec
    import trio

    tags = ("system", "assistant", "user", "stream_event", "result")
    a, b, c, d, e = (msgspec.defstruct(tag, [], tag=tag) for tag in tags)
    decode = msgspec.json.Decoder(a | b | c | d | e).decode

    async def main() -> None:
        process = await trio.lowlevel.open_process([cli], stdout=subprocess.PIPE)
        assert process.stdout
        rest = b""
        while chunk := await process.stdout.receive_some(2**18):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                decode(line)
        await process.wait()

    trio.run(main)
    return {}


def idle(cli: str, runs: int = 200, seconds: float = 10) -> dict[str, float]:
    import resource

    import psutil
    import trio

    import agentsup

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    me = psutil.Process()
    run = agentsup.run  # Imported before the memory is measured.
    opened = trio.Semaphore(0)

    def on_event(event: agentsup.Event) -> None:
        if isinstance(event, agentsup.TurnStarted):
            opened.release()

    def memory() -> int:
        figures = [process.memory_full_info() for process in (me, *me.children())]
        return sum(getattr(each, "pss", each.uss) for each in figures)

    def keepers_cpu() -> float:
        return sum(sum(keeper.cpu_times()[:2]) for keeper in me.children())

    async def main() -> dict[str, float]:
        before = memory()
        async with trio.open_nursery() as nursery:
            for _ in range(runs):
                nursery.start_soon(lambda: run(agentsup.Job("claude", "Go.", executable=cli), on_event=on_event))
                await opened.acquire()
            await trio.sleep(3)
            grown = memory() - before
            began = keepers_cpu() + time.process_time()
            await trio.sleep(seconds)
            used = time.process_time() + keepers_cpu() - began
            nursery.cancel_scope.cancel()
        return {"cpu_share": used / seconds, "bytes_each": grown / runs}

    return trio.run(main)


def _peak_memory() -> int:
    """Not `ru_maxrss` on Linux, where it starts at the size of the parent."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    figures = globals()[sys.argv[1]](sys.argv[2]) | {"peak": _peak_memory()}
    print("{" + ", ".join(f'"{name}": {value}' for name, value in figures.items()) + "}", flush=True)
    if sys.argv[1] == "agentsup":
        os._exit(0)  # As the command does.
