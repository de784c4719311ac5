"""The official SDK, changed only in its base URL, meets each guard in a real `serve` process."""

import asyncio
import json
import os
import threading
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count

import openai
import pytest
import yaml
from openai.lib.streaming.chat import ChatCompletionStreamState

from llmguard_proxy.demo.provider import mock_provider
from tests.support.agents import LOOP, SCHEMA, guards
from tests.support.chats import chat, repeats, user
from tests.support.proxies import ADMIN_TOKEN, start_process
from tests.support.strict import Strict

MODES = ("auto", "finish", "reject", "annotate", "observe")
PROFILES = {
    "tokens": {"limits": {"session_tokens": 10_000}},
    "calls": {"limits": {"session_calls": 3, "nudge_at": []}},
    "steps": {"limits": {"run_steps": 3, "nudge_at": []}},
    "literal": {"loops": {"allow_progress": False}},
    "breaker": {"loops": {"warn_at": None, "stop_at": None}},
    "tight": {"limits": {"session_tokens": 2_000, "run_steps": 3}},
    **{mode: {"on_limit": mode} for mode in MODES},
}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]


@pytest.fixture(scope="module")
def background():
    """Runs a coroutine on another thread's loop, so that the sync SDK may block this one."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(scope="module")
def model(background):
    stack = AsyncExitStack()
    mock = background(stack.enter_async_context(mock_provider(Strict())))
    yield mock
    background(stack.aclose())
    assert mock.refused == []


@pytest.fixture(scope="module")
def serving(background, model, tmp_path_factory):
    @contextmanager
    def serve(*flags, **settings):
        folder = tmp_path_factory.mktemp("serve")
        base = {
            "profiles": PROFILES,
            "retry": {"base_delay": 0.01},
            "admin": {"token": ADMIN_TOKEN},
        }
        (folder / "config.yaml").write_text(yaml.safe_dump({**base, **settings}))
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "XDG_STATE_HOME": str(folder)}
        log = folder / "log"
        flags = ["--upstream", model.url, *flags]
        process, url = background(start_process(flags, log, env=env, cwd=folder))
        with ExitStack() as stack:
            stack.callback(process.wait)
            stack.callback(process.kill)
            server = Server(url, background)
            stack.callback(server.close)
            yield server

    return serve


@pytest.fixture(scope="module")
def server(serving):
    with serving() as running:
        yield running


@pytest.fixture(params=["sync", "sync streamed", "async", "async streamed"])
def agent(request, server):
    return lambda prompt, **headers: Agent(server, prompt, request.param, **headers)


@dataclass
class Step:
    headers: object
    message: object
    usage: object

    @property
    def guard(self):
        return self.headers["X-Agent-Guard"]

    @property
    def reason(self):
        return self.headers.get("X-Agent-Guard-Reason")


class Server:
    def __init__(self, url, background):
        self.url, self.background = url, background
        options = {"base_url": url + "/v1", "api_key": "dummy", "max_retries": 0}
        self.sync = openai.OpenAI(**options, http_client=openai.DefaultHttpxClient(trust_env=False))
        self.aio = openai.AsyncOpenAI(
            **options, http_client=openai.DefaultAsyncHttpxClient(trust_env=False)
        )

    def close(self):
        self.sync.close()
        self.background(self.aio.close())

    def complete(self, how="sync", **request):
        request["stream"] = how.endswith("streamed")
        if how.startswith("async"):
            headers, answer = self.background(self._complete_async(request))
        else:
            raw = self.sync.chat.completions.with_raw_response.create(**request)
            headers, answer = raw.headers, raw.parse()
        completion = gather(answer) if request["stream"] else answer
        return Step(headers, completion.choices[0].message, completion.usage)

    async def _complete_async(self, request):
        async with self.aio.chat.completions.with_streaming_response.create(**request) as raw:
            answer = await raw.parse()
            return raw.headers, [chunk async for chunk in answer] if request["stream"] else answer

    def session(self, name):
        options = {"headers": {"Authorization": f"Bearer {ADMIN_TOKEN}"}}
        url = f"{self.url}/admin/api/sessions/{name}"
        return self.sync.get(url, cast_to=object, options=options)


def gather(chunks):
    state = ChatCompletionStreamState()
    for chunk in chunks:
        assert chunk.choices, "a usage chunk that the client did not ask for"
        state.handle_chunk(chunk)
    return state.get_final_completion()


class Agent:
    def __init__(self, server, prompt, how="sync", **headers):
        self.server, self.how, self.messages = server, how, [user(prompt)]
        self.headers = {f"X-Agent-{name.title()}": value for name, value in headers.items()}
        self.run_tool = lambda command: command.removeprefix("echo ")

    def step(self):
        request = {"model": "gpt-4.1", "messages": self.messages, "tools": TOOLS}
        step = self.server.complete(self.how, **request, extra_headers=self.headers)
        self.messages.append(step.message.to_dict())
        for call in step.message.tool_calls or ():
            result = self.run_tool(json.loads(call.function.arguments)["command"])
            self.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return step

    def run(self, steps=20):
        done = [self.step()]
        while done[-1].message.tool_calls and len(done) < steps:
            done.append(self.step())
        return done

    def say(self, text):
        self.messages.append(user(text))
        return self


def told(model):
    """The end of what the model was last sent."""
    return model.asked[-1].body["messages"][-1]["content"]


def assert_finished(step, reason):
    assert (step.guard, step.reason) == ("stopped", reason)
    assert step.message.content.startswith("[llmguard]")
    assert "incomplete" in step.message.content
    assert not step.message.tool_calls


def test_a_loop_is_noted_at_five_and_stopped_at_eight(agent, model):
    looping, calls = agent("test loop"), model.calls

    steps = looping.run()

    assert guards(steps) == LOOP
    assert_finished(steps[-1], "loop")
    assert model.calls - calls == 8
    assert json.dumps(model.asked[-1].body).count("[llmguard]") == 3
    assert "[llmguard]" not in json.dumps(looping.messages[:-1])
    assert looping.say("continue").step().guard == "ok"


def test_a_budget_nudges_twice_and_then_stops(agent, server):
    steps = agent("test budget 2400", profile="tokens").run()

    assert guards(steps) == ["ok", "ok", "ok", "warned", "warned", "stopped"]
    assert_finished(steps[-1], "token_budget")
    assert steps[-1].headers["X-Agent-Tokens-Used"] == "12000"
    assert steps[-1].headers["X-Agent-Tokens-Remaining"] == "0"
    session = server.session(steps[0].headers["X-Agent-Session"])
    assert (session["state"], session["reason"]) == ("stopped", "token_budget")
    assert (session["calls"], session["tokens"]["total"]) == (5, 12_000)


def test_the_step_limit_asks_for_a_summary_and_continue_goes_on(agent, model):
    endless = agent("test steps", profile="steps")

    steps = endless.run()

    assert guards(steps) == ["ok", "ok", "warned", "stopped"]
    assert "summar" in told(model).lower()
    assert_finished(steps[-1], "step_limit")
    assert endless.say("continue").step().guard == "ok"
    assert guards(endless.say("test steps").run()) == guards(steps)


def test_a_failing_provider_is_retried(agent):
    [step] = agent("test retry").run()

    assert step.headers["X-Agent-Retries"] == "2"
    assert step.message.content == "The provider is back. Done."


def test_when_retries_run_out_the_providers_last_error_is_raised(agent):
    with pytest.raises(openai.InternalServerError, match="overloaded") as raised:
        agent("test retry 4000").step()

    assert raised.value.response.headers["X-Agent-Retries"] == "3"


def test_two_calls_alternating_are_a_loop(server):
    steps = Agent(server, "test ping-pong").run()

    assert guards(steps) == LOOP
    assert_finished(steps[-1], "loop")


def test_the_breaker_stops_a_call_that_returns_the_same_ten_times_in_any_order(server):
    a, b, c = (("read_file", {"path": name}, f"the text of {name}") for name in "abc")
    circling = [a, b, c, a, c, b] * 5
    alone = {"X-Agent-Profile": "breaker"}

    nine = server.complete(**chat(*circling[:25]), extra_headers=alone)
    ten = server.complete(**chat(*circling[:28]), extra_headers=alone)

    assert nine.guard != "stopped"
    assert_finished(ten, "loop")
    metrics = server.sync.get(server.url + "/metrics", cast_to=str)
    assert 'llmguard_loops_total{detector="global_circuit_breaker"} 1.0' in metrics


@pytest.mark.parametrize(
    ("headers", "expected"), [({}, ["ok"] * 12), ({"profile": "literal"}, LOOP)]
)
def test_a_repeat_that_brings_news_counts_only_without_allow_progress(server, headers, expected):
    reader, pages = Agent(server, "test loop", **headers), count(1)
    reader.run_tool = lambda command: "more " * next(pages)

    assert guards(reader.run(12)) == expected


def test_a_session_may_make_so_many_calls(server):
    steps = Agent(server, "test steps", profile="calls").run()

    assert guards(steps) == ["ok", "ok", "ok", "stopped"]
    assert_finished(steps[-1], "call_limit")


def test_a_healthy_agent_notices_nothing_and_is_metered_exactly(server, model):
    before = model.bill.total

    steps = Agent(server, "test healthy", "sync streamed").run(50)

    assert guards(steps) == ["ok"] * 41
    assert "[llmguard]" not in json.dumps(model.asked[-1].body)
    session = server.session(steps[-1].headers["X-Agent-Session"])
    assert (session["calls"], session["tokens"]["total"]) == (41, model.bill.total - before)


def test_a_profile_holds_for_the_session_and_strict_is_built_in(server):
    spender = Agent(server, "test budget", profile="strict")
    spender.step()
    spender.headers = {}

    steps = spender.run()

    assert guards(steps) == ["ok", "warned", "warned", "stopped"]
    assert steps[-1].reason == "token_budget"


def test_an_unknown_profile_is_told_the_known_ones(server):
    with pytest.raises(openai.BadRequestError, match="X-Agent-Profile must be one of: strict"):
        Agent(server, "hello", profile="strikt").step()


def stuck(server, mode, session, how="sync", **options):
    headers = {"X-Agent-Profile": mode, "X-Agent-Session": session}
    return server.complete(how, **chat(*repeats(8), **options), extra_headers=headers)


def assert_rejected(*arguments, **options):
    with pytest.raises(openai.APIStatusError) as raised:
        stuck(*arguments, **options)
    assert (raised.value.status_code, raised.value.code) == (402, "loop")
    assert raised.value.response.headers["x-should-retry"] == "false"
    assert raised.value.body["message"].startswith("[llmguard]")


def test_finish_answers_for_free_however_often_it_is_asked(server, model):
    calls = model.calls

    for _ in range(2):
        step = stuck(server, "finish", "finishing", response_format={"type": "json_object"})
        assert_finished(step, "loop")

    assert step.usage.total_tokens == 0
    assert model.calls == calls


@pytest.mark.parametrize("how", ["sync", "async streamed"])
def test_reject_raises_an_error_that_is_not_retried(server, how):
    assert_rejected(server, "reject", f"rejecting {how}", how)


def test_auto_finishes_once_and_then_rejects(server):
    assert_finished(stuck(server, "auto", "insisting"), "loop")
    assert_rejected(server, "auto", "insisting")


def test_auto_rejects_where_text_would_not_do(server):
    assert_rejected(server, "auto", "demanding", tools=TOOLS, tool_choice="required")


@pytest.mark.parametrize(("mode", "noted"), [("annotate", True), ("observe", False)])
def test_two_modes_let_the_call_through(server, model, mode, noted):
    step = stuck(server, mode, mode)

    assert (step.guard, step.reason) == ("over-limit", "loop")
    assert step.message.content.startswith("Done.")
    assert ("[llmguard]" in told(model)) == noted


def test_the_header_lifts_every_limit_until_it_is_changed(server, model):
    free = Agent(server, "test loop", profile="tight", unlimited="true")
    first = free.step()
    free.headers = {}

    assert guards([first, *free.run(14)]) == ["unlimited"] * 15
    assert "[llmguard]" not in json.dumps(model.asked[-1].body)
    assert server.session(first.headers["X-Agent-Session"])["tokens"]["total"] > 2_000
    free.headers = {"X-Agent-Unlimited": "false"}
    assert free.step().guard == "stopped"


def test_unlimited_lifts_the_cap_on_retries(server):
    [step] = Agent(server, "test retry 4", unlimited="on").run()

    assert step.headers["X-Agent-Retries"] == "4"


def test_the_flag_lifts_all_but_the_guards_that_are_kept(serving):
    with serving("--unlimited", unlimited={"keep": ["loops"]}) as server:
        assert guards(Agent(server, "test budget", profile="tight").run(5)) == ["unlimited"] * 5
        assert guards(Agent(server, "test loop").run()) == ["unlimited"] * 5 + LOOP[5:]
        assert Agent(server, "hello", unlimited="false").step().guard == "ok"


def test_the_file_lifts_the_guards(serving):
    with serving(unlimited={"default": True}) as server:
        assert stuck(server, "auto", "free").guard == "unlimited"


def test_the_flag_beats_the_file_and_the_header_can_be_forbidden(serving):
    with serving("--no-unlimited", unlimited={"default": True, "allow_header": False}) as server:
        assert_finished(stuck(server, "auto", "held"), "loop")
        with pytest.raises(openai.PermissionDeniedError, match="X-Agent-Unlimited"):
            Agent(server, "hello", unlimited="true").step()
