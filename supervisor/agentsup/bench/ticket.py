"""A task whose last step needs what its first one printed."""

import re

from ..testing import Reply, Request, Say, Shell, Steps

_OPEN = "od -An -N4 -tx4 /dev/urandom | sed 's/ */TICKET-/' | tee ticket"


class Ticket(Steps):
    """The model never reads the file `ticket`: that stands for the service, which knows whether the id is right."""

    def __call__(self, request: Request) -> Reply:
        reply = super().__call__(request)
        if reply == Shell(self.command(1)):
            return Shell(self.command(1, _OPEN))
        if reply != Shell(self.command(self.count)):
            return reply
        seen = "\n".join([*request.messages, *(output for _, output in request.calls)])
        tickets = re.findall(r"TICKET-[0-9a-f]{8}", seen)
        if not tickets:
            return Say("I do not know which ticket to close.")
        return Shell(f"grep -q {tickets[-1]} ticket && {self.command(self.count)}")
