"""Gives one question to several agents at once: python fan_out.py "Where is the config parsed?" """

import asyncio
import sys

import agentsup


async def main(question: str) -> None:
    jobs = [agentsup.Job(harness, question, access="read") for harness in ("codex", "claude", "gemini")]
    policy = agentsup.Policy(deadline=600)
    for result in await asyncio.gather(*(agentsup.aio.run(job, policy=policy) for job in jobs)):
        print(f"{result.harness}: {result.failure.message if result.failure else result.text}")


asyncio.run(main(sys.argv[1]))
