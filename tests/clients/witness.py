"""The strict mock provider, with its own count of what its model said and was told."""

import json
from types import SimpleNamespace

from llmguard_proxy.events import CallEnded
from tests.support.strict import Strict


class Witness(Strict):
    def __init__(self):
        super().__init__()
        self.answers = []
        self.excused = None  # words of a refusal that the client draws with no proxy too
        # A test may take the model's place: (body, ask, move, usage) -> (move, usage).
        self.direct = lambda body, ask, move, usage: (move, usage)

    def answer(self, api, asked):
        def write(body, ask, move, usage):
            return api.write(body, ask, *self.direct(body, ask, move, usage))

        answer, streamed = super().answer(
            api and SimpleNamespace(read=api.read, write=write), asked
        )
        self.answers.append(json.dumps(answer))
        return answer, streamed

    def faults(self):
        return [why for why in self.refused if not (self.excused and self.excused in why)]

    def told(self, command):
        return sum(command in answer for answer in self.answers)

    def heard(self, text):
        return sum(text in json.dumps(asked.body) for asked in self.asked)


def model_calls(proxy):
    return [e for e in proxy.events if isinstance(e, CallEnded) and e.dialect != "other"]
