"""The usage of every whole reply of the scripted API, in each dialect and for the simulated CLI."""

INPUT = 100
CACHED = 40  # Of the input.
CACHE_WRITE = 20  # Of the input. Gemini's API has no such figure.
OUTPUT = 10
THINKING = 4  # Of the output.

# What answers unless a run names a model. Each has a price in `genai-prices`.
MODELS = {
    "codex": "gpt-5.2",
    "claude": "claude-sonnet-5-5",
    "gemini": "gemini-3.8-flash",
    "cursor": "simulated",
    "opencode": "anthropic/claude-sonnet-4-5",
    "copilot": "claude-sonnet-4.5",
}


def codex(replies: int = 1) -> dict[str, int]:
    return {
        "input_tokens": INPUT * replies,
        "cached_input_tokens": CACHED * replies,
        "cache_write_input_tokens": CACHE_WRITE * replies,
        "output_tokens": OUTPUT * replies,
        "reasoning_output_tokens": THINKING * replies,
    }


def claude(replies: int = 1) -> dict[str, int]:
    return {
        "input_tokens": (INPUT - CACHED - CACHE_WRITE) * replies,
        "cache_read_input_tokens": CACHED * replies,
        "cache_creation_input_tokens": CACHE_WRITE * replies,
        "output_tokens": OUTPUT * replies,
    }
