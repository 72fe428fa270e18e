"""The state machine: what becomes of each line, in each phase of a turn.

The client sees only the first init and the last result of a turn, however many processes it takes.

              init             result             settle
BETWEEN ─────────> RUNNING ─────────> ENDED ─────────> BETWEEN
                    ^   │ died          │ retry
            started │   v               │
           RESUMING <── STALLED <───────┘
                   begin
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from ...conversation import CannotRestore, Conversation, ReadFiles
from ...parsing.lines import Json, as_object, as_text
from . import messages
from .control import Questions, Requests
from .messages import Ids, encode, is_interrupt, kind_of, load, subtype_of
from .prompts import Place, Prompt, Prompts
from .setup import Setup, decision_in
from .view import View, failing_result


class Phase(Enum):
    BETWEEN = auto()
    RUNNING = auto()
    ENDED = auto()  # Its result is held back, until we know whether it is retried.
    STALLED = auto()  # The client is still waiting, and the CLI is not working.
    RESUMING = auto()  # The CLI has been asked to go on.


class HeldLine(Struct, frozen=True):
    event: Json
    raw: bytes = b""  # As the CLI printed it.


class Turn:
    def __init__(self) -> None:
        self.phase = Phase.BETWEEN
        self.held: list[HeldLine] = []  # The result, and the error message that announces one.
        self.init_shown = False
        self.command: str | None = None  # The slash command that a prompt to go on ends with.
        self.worked = False
        self.recovered = False
        self.lost_its_process = False  # The latest time that it stalled.

    def stall(self, lost_its_process: bool) -> None:
        self.phase = Phase.STALLED
        self.recovered = True
        self.lost_its_process = lost_its_process


_WORK = ("assistant", "stream_event", "api_retry")


class Session(Conversation):
    def __init__(self, seed: str) -> None:
        super().__init__()
        self._ids = Ids(seed)
        self._setup = Setup()
        self._requests = Requests(self._ids, self._setup)
        self._questions = Questions(self._ids)
        self._prompts = Prompts(self._ids)
        self._view = View(self._ids)
        self._turn = Turn()
        self._inbox: list[Prompt | Json | bytes] = []  # From the client, in order, and not yet sent.
        self._note: str | None = None  # There is one for as long as an attempt lasts.
        self._alive = False
        self._closed = False
        self._expects_empty_turn = False  # A process that finds tasks unfinished begins with one.
        self._doubtful_init: HeldLine | None = None

    def from_client(self, line: bytes) -> None:
        event = load(line)
        match event.get("type"):
            case "control_response":
                self._take_answer(event)
            case "control_request":
                if subtype_of(event) in ("interrupt", "end_session") and self._is_busy:
                    self.interrupted = True
                if subtype_of(event) == "end_session":
                    self._closed = True
                self._inbox.append(event)
            case "user":
                prompt = self._prompts.add(event)
                if prompt:
                    self._inbox.append(prompt)
            case _:
                self._inbox.append(line)
        self._advance()

    def _take_answer(self, event: Json) -> None:
        response = as_object(event.get("response"))
        answer = as_object(response.get("response"))
        is_late = as_text(response.get("request_id")) not in self._questions.open
        update = self._setup.answered(answer, is_late)
        if decision_in(answer).get("interrupt") and self._is_busy and not is_late:
            self.interrupted = True
        if update and self._alive:
            self._send(self._requests.add(update))
        if self._alive and not self._ids.is_ours(response.get("request_id")):
            self._send([self._questions.answer(event)])

    def client_closed(self) -> None:
        self._closed = True
        self._send(self._questions.refuse_all())

    def _advance(self) -> None:
        """Sends the CLI whatever it can take now."""
        if not self._alive or self._requests.is_restoring or self._turn.phase is Phase.ENDED:
            return
        waiting: list[Prompt | Json | bytes] = []
        for item in self._inbox:
            # Between turns nothing overtakes a prompt, or an interrupt that is meant for it would come too soon.
            if self._must_wait(item) or (waiting and self._turn.phase is Phase.BETWEEN):
                waiting.append(item)
            elif isinstance(item, Prompt):
                item.place = Place.SENT
                self._send([item.event])
            elif isinstance(item, bytes):
                self.to_cli.append(item)
            else:
                self._send([self._requests.theirs(item)])
        self._inbox = waiting
        if self._turn.phase is Phase.STALLED and self._note is not None and not self.interrupted:
            self._resume(self._note)

    def _must_wait(self, item: Prompt | Json | bytes) -> bool:
        is_stalled = self._turn.phase in (Phase.STALLED, Phase.RESUMING)
        if isinstance(item, Prompt):
            return is_stalled or self._note is None
        return is_stalled and is_interrupt(item)

    def _resume(self, note: str) -> None:
        turn = self._turn
        turn.phase = Phase.RESUMING
        turn.held = []
        preface = note if turn.worked else None
        opening = self._prompts.opening_again(preface, turn.command) if turn.lost_its_process else None
        self._send([opening or self._prompts.going_on(note, turn.command, with_joined=turn.lost_its_process)])

    def from_cli(self, line: bytes) -> None:
        event = load(line)
        kind = kind_of(event)
        if self._doubtful_init and kind == "result" and event.get("num_turns") == 0 and not event.get("is_error"):
            self._doubtful_init = None
            return
        if self._doubtful_init and (kind in (*_WORK, "result") or event.get("state") == "started"):
            self._open_turn(self._doubtful_init)
            self._doubtful_init = None
        if kind == "init" and self._expects_empty_turn and not self._has_started_a_prompt:
            self._expects_empty_turn = False
            self._doubtful_init = HeldLine(event, line)
        elif kind == "init":
            self._open_turn(HeldLine(event, line))
        else:
            is_subagents_work = kind in _WORK and self._turn.phase is Phase.BETWEEN
            if self._note is not None or is_subagents_work or self.to_record:
                self.to_record.append(line)
            self._take(kind, HeldLine(event, line))
        self._advance()

    def _take(self, kind: str, line: HeldLine) -> None:
        event = line.event
        match kind:
            case "control_request":
                self._show(line, self._questions.ask(event))
                if self._closed:
                    self._send(self._questions.refuse_all())
            case "control_response":
                response = as_object(event.get("response"))
                self._send(self._requests.answered(response))
                if not self._ids.is_ours(response.get("request_id")):
                    self._show(line, event)
            case "command_lifecycle":
                self._follow_prompt(line)
            case "result":
                self._end_turn(line)
            case "assistant" if event.get("error") and not event.get("parent_tool_use_id"):
                self._turn.held.append(line)
            case "user" if event.get("isReplay"):
                if self._prompts.is_first_echo(event.get("uuid")):
                    self._show(line, event)
            case _:
                self._learn(kind, event)
                self._show(line, self._prompts.in_their_names(event, self._turn.recovered))

    def _learn(self, kind: str, event: Json) -> None:
        if not self._requests.is_restoring:
            self._setup.observe(kind, event)
        if kind == "control_cancel_request":
            self._questions.open.pop(as_text(event.get("request_id")), None)
        elif kind == "task_notification" and event.get("reason") == "unfinished_at_resume":
            self._expects_empty_turn = True
        elif kind in ("assistant", "stream_event") and self._turn.phase is Phase.RUNNING:
            self._turn.worked = True
            if not event.get("parent_tool_use_id"):  # The CLI has got past any error by itself.
                self._release()

    def _open_turn(self, init: HeldLine) -> None:
        if self._requests.is_restoring:
            raise CannotRestore("its setup, since the CLI went to work without waiting for it")
        turn = self._turn
        turn.phase = Phase.RUNNING
        turn.held = []
        self.to_record.append(init.raw)
        self._setup.observe("init", init.event)
        if not self._prompts.are_reported and self._prompts.at(Place.SENT):
            self._setup.lost = "its prompts, since this CLI does not say which it has begun"
            self._prompts.move(Place.SENT, Place.OPENED)
        self._setup.skills.prompted(turn.command or self._prompts.command)
        if not turn.init_shown:
            turn.init_shown = True
            self._show(init, self._prompts.in_their_names(init.event, turn.recovered))

    def _follow_prompt(self, line: HeldLine) -> None:
        id = line.event.get("command_uuid")
        state = as_text(line.event.get("state"))
        turn = self._turn
        if turn.phase is Phase.RESUMING and state == "started":
            turn.phase = Phase.RUNNING
        elif turn.phase is Phase.RESUMING and turn.lost_its_process and self._prompts.was_saved(id, state):
            if self.interrupted:
                turn.phase = Phase.STALLED
            else:
                self._send([self._prompts.going_on(self._note or "", turn.command, with_joined=True)])
        if self._prompts.follow(id, state, in_turn=turn.phase is not Phase.BETWEEN):
            self._show(line, line.event)
        if not self._is_busy:
            self.interrupted = False

    def _end_turn(self, result: HeldLine) -> None:
        self._view.count(result.event)
        self._turn.held.append(result)
        if as_text(result.event.get("terminal_reason")).startswith("aborted"):
            self.interrupted = True
        if not result.event.get("startup_failure_reason"):  # Then the process exits, and its exit ends the attempt.
            self._turn.phase = Phase.ENDED
            if not self._prompts.are_reported:
                self._prompts.move(Place.SENT, Place.JOINED)

    def arguments(self, args: Sequence[str], spent_usd: float) -> tuple[str, ...]:
        return self._setup.arguments(args, max(spent_usd, self._view.spent_usd))

    def launched(self) -> None:
        self._alive = True
        self._turn.held = []
        self._send(self._requests.restore())
        self._advance()

    def died(self) -> None:
        self._alive = False
        self._note = None
        self._doubtful_init = None
        self._expects_empty_turn = False
        self._setup.skills.lose_process()
        self.to_cli.clear()
        self.to_client += map(encode, self._questions.withdraw_all())
        is_owed_a_turn = self._view.awaits_agent
        self._make_up(self._view.lose_process())
        self._make_up(self._prompts.close(self._prompts.at(Place.ANSWERED), "completed"))
        turn = self._turn
        queued = self._prompts.at(Place.SENT)
        if turn.phase is Phase.BETWEEN and queued and not self._prompts.at(Place.OPENED):
            queued.pop(0).place = Place.OPENED  # It may have been saved, although we never heard of its start.
        self._prompts.move(Place.SENT, Place.HELD)
        self._inbox = [*self._requests.lose_process(), *queued, *self._inbox]
        if turn.phase is not Phase.BETWEEN or self._prompts.at(Place.OPENED) or is_owed_a_turn:
            turn.stall(lost_its_process=True)
        elif not self._is_busy:
            self._make_up(self._view.idle())

    def review(self, env: Mapping[str, str], read: ReadFiles) -> None:
        goes_on = self._turn.phase is Phase.STALLED and not self.interrupted
        self._turn.command = self._setup.review(self._prompts.command, goes_on, env, read)

    def begin(self, note: str) -> None:
        self._note = note
        self._advance()

    def retry(self) -> None:
        self._note = None
        if self._turn.phase is Phase.ENDED:
            self._turn.stall(lost_its_process=False)
        self._advance()

    def settle(self) -> None:
        turn = self._turn
        is_stalled = turn.phase is Phase.STALLED
        if is_stalled and self.interrupted:
            self._answer_interrupts()
            aborted = failing_result("The turn was interrupted.") | {"terminal_reason": "aborted_streaming"}
            turn.held = [HeldLine(self._view.stamped(aborted))]
        failed = any(line.event.get("is_error") for line in turn.held)
        self._release()
        self._prompts.answer_turn()
        if turn.recovered:  # The CLI reports on our prompt, not on theirs.
            self._make_up(self._prompts.close(self._prompts.at(Place.ANSWERED), "cancelled" if failed else "completed"))
        self._setup.skills.called.clear()
        self._turn = Turn()
        self._note = None
        self.interrupted = False
        if is_stalled and not self._is_busy:
            self._make_up(self._view.idle())
        self._advance()

    def _answer_interrupts(self) -> None:
        for request in [as_object(item) for item in self._inbox if is_interrupt(item)]:
            self._inbox.remove(request)
            answer = {"still_queued": self._prompts.named(Place.HELD)}
            if request["request"].get("cancel_queued"):
                answer = {"still_queued": [], "cancelled": answer["still_queued"]}
                self._make_up(self._prompts.close(self._prompts.at(Place.HELD), "cancelled"))
                self._inbox = [item for item in self._inbox if not isinstance(item, Prompt)]
            self.to_client.append(encode(messages.success(as_text(request.get("request_id")), answer)))

    def end(self, message: str) -> None:
        has_result = any(kind_of(line.event) == "result" for line in self._turn.held)
        if not has_result and (self._is_busy or not (self._view.is_blank or self._closed)):
            self._turn.held.append(HeldLine(self._view.stamped(failing_result(message))))
        self._release()
        self._make_up(self._view.idle())

    def _release(self) -> None:
        for line in self._turn.held:
            event = self._prompts.in_their_names(line.event, self._turn.recovered)
            self._show(line, self._view.numbered(event) if kind_of(event) == "result" else event)
        self._turn.held = []

    def _show(self, line: HeldLine, event: Json) -> None:
        """A line that we have not changed goes out byte for byte."""
        if self._view.admits(event, self._is_busy):
            is_unchanged = line.raw and (event is line.event or event == line.event)
            self.to_client.append(line.raw if is_unchanged else encode(event))

    def _make_up(self, events: Iterable[Json]) -> None:
        self.to_client += (encode(self._view.stamped(event)) for event in events)

    def _send(self, events: Iterable[Json]) -> None:
        self.to_cli += map(encode, events)

    @property
    def _is_busy(self) -> bool:
        return self._turn.phase is not Phase.BETWEEN or self._prompts.pending

    @property
    def _has_started_a_prompt(self) -> bool:
        is_opening = self._turn.phase is Phase.BETWEEN and bool(self._prompts.at(Place.OPENED))
        return is_opening or self._turn.phase is Phase.RUNNING

    @property
    def needs_attempt(self) -> bool:
        is_due = self._turn.phase is Phase.BETWEEN and self._prompts.pending
        return self._note is None and (is_due or bool(self.to_record))

    @property
    def turn_is_over(self) -> bool:
        return self._turn.phase is Phase.ENDED or (self._turn.phase is Phase.STALLED and self.interrupted)

    @property
    def must_pause(self) -> bool:
        return self._turn.phase is Phase.ENDED or (self._note is None and bool(self.to_record))

    @property
    def has_moved_on(self) -> bool:
        return self._turn.phase is Phase.ENDED and bool(self._prompts.at(Place.SENT))

    @property
    def is_resting(self) -> bool:
        if self._requests.is_starting or self.is_finished:
            return False
        return bool(self._questions.open) or not self._is_busy

    @property
    def is_finished(self) -> bool:
        return self._closed and not self._is_busy and not self._inbox

    @property
    def has_background(self) -> bool:
        return self._view.has_background
