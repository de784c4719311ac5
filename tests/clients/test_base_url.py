"""Each real client, with nothing changed but its base URL."""

import pytest

from llmguard_proxy.demo.script import DONE
from llmguard_proxy.domain import SIGNATURE
from tests.clients.recipes import LIBRARIES, PROGRAMS, VARIANTS
from tests.clients.witness import model_calls

CLIENTS = LIBRARIES | PROGRAMS | VARIANTS
each_client = pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)


@each_client
async def test_a_loop_is_stopped_and_the_user_can_go_on(client, proxy, mock, desk):
    ended = await client.say(desk, "test loop", "continue")

    screen = "".join(each.screen for each in ended)
    assert mock.told("echo hello") == 8, screen
    calls = model_calls(proxy)
    [stop] = [call for call in calls if call.guard == "stopped"]  # it did not ask again
    assert stop.verdict.reason == "loop"
    assert stop.verdict.finding in screen.partition(SIGNATURE)[2]
    assert [call.step for call in calls if call.guard == "warned"] == [6, 7, 8]
    assert {call.outcome for call in calls} == {"answered", "stopped"}
    assert len({call.session for call in calls}) == 1
    assert (ended[-1].code, calls[-1].guard) == (0, "ok"), screen
    assert DONE in ended[-1].out


@each_client
async def test_a_healthy_run_is_neither_noted_nor_stopped(client, proxy, mock, desk):
    [ended] = await client.say(desk, "test healthy")

    assert (ended.code, ended.out.strip()) == (0, "All 40 steps are done."), ended.screen
    assert mock.heard(SIGNATURE) == 0
    calls = model_calls(proxy)
    assert {(call.guard, call.outcome, call.unread) for call in calls} == {
        ("ok", "answered", False)
    }
    assert max(call.step for call in calls) == 41
    [session] = {call.session for call in calls}
    assert (await proxy.session(session))["tokens"]["total"] == mock.bill.total
