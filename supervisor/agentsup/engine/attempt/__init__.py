"""One attempt: it is launched, watched, allowed to settle if it crashes, and judged. Start at `launch`."""
