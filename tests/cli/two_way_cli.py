"""A stand-in for Claude Code in a two-way session. A prompt says what it does, in the order of its words."""

import json
import os
import sys
import time


def say(**event):
    print(json.dumps(event | {"session_id": "s1"}), flush=True)


def turn(id, words):
    say(type="command_lifecycle", command_uuid=id, state="started")
    say(type="system", subtype="init")
    result = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1, "result": "Done."}
    for word in words:
        if word.endswith("-once") and not os.path.exists(word):
            open(word, "w").close()
            word = word.removesuffix("-once")
        match word:
            case "die":
                os.kill(os.getpid(), 9)
            case "hang":
                time.sleep(300)
            case "ask":
                say(type="control_request", request_id="q", request={"subtype": "can_use_tool"})
                sys.stdin.readline()
            case "flood":
                for _ in range(300):
                    say(type="stream_event", text="x" * 10_000)
            case "hollow":
                result["result"] = ""
            case "refused":
                result |= {"is_error": True, "api_error_status": 401, "result": "Invalid API key"}
            case "throttled":
                result |= {"is_error": True, "api_error_status": 429, "result": "API Error: 429"}
    say(**result)
    say(type="command_lifecycle", command_uuid=id, state="completed")


with open("launches", "a") as launches:
    print(os.getpid(), *sys.argv[1:], file=launches)
while line := sys.stdin.readline():
    event = json.loads(line)
    if event["type"] == "control_request":
        say(type="control_response", response={"subtype": "success", "request_id": event["request_id"]})
    elif event["type"] == "user":
        content = event["message"]["content"]
        turn(event["uuid"], content.split() if isinstance(content, str) else [])
while os.path.exists("linger"):
    time.sleep(1)
