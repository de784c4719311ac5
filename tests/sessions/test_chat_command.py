import pytest

from tests.support.chats import assistant, chat, repeats, user


@pytest.fixture
async def proxy(start):
    return await start(unlimited={"chat_command": True})


async def say(proxy, body, **headers):
    reply = await proxy.post(body, session="s", headers=headers)
    return reply.json["choices"][0]["message"]["content"]


async def test_the_proxy_answers_with_the_state(proxy, provider):
    words = ["/unlimited", " /unlimited ON\n", "/unlimited", "/unlimited off", "/unlimited please"]

    answers = [await say(proxy, chat(prompt=text)) for text in words]

    states = [answer.split()[4] for answer in answers[:4]]
    assert (states, provider.received) == (["off", "on", "on", "off"], [])
    assert "Usage" in answers[-1]


async def test_it_frees_a_run_that_was_refused(start):
    proxy = await start(unlimited={"chat_command": True}, on_limit="reject")
    assert (await proxy.post(chat(*repeats(8)), session="s")).status == 402

    answer = await say(proxy, chat(*repeats(8), user("/unlimited on")))
    going_on = chat(*repeats(8), user("/unlimited on"), assistant(answer), user("go"), *repeats(9))

    assert (await proxy.post(going_on, session="s")).guard == "unlimited"


async def test_it_acts_once_and_only_as_the_newest_user_message(proxy):
    command = chat(prompt="/unlimited on")
    answer = await say(proxy, command)
    await proxy.post(chat(prompt="other"), session="s", headers={"X-Agent-Unlimited": "false"})

    again = await say(proxy, command)
    later = await proxy.post(
        chat(assistant(answer), user("go"), prompt="/unlimited on"), session="s"
    )

    assert ("is off" in again, later.guard) == (True, "ok")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (chat(("fetch", {}, "/unlimited on")), {}),
        (chat(prompt="please do /unlimited on"), {}),
        (chat(prompt="/unlimitedly"), {}),
        (chat(prompt="/unlimited on"), {"x-claude-code-agent-id": "a1"}),
    ],
)
async def test_it_never_acts_from_a_result_or_a_subagent(proxy, body, headers):
    assert await say(proxy, body, **headers) == "done"
    assert (await proxy.session("s"))["unlimited"] is False


async def test_it_is_plain_text_unless_switched_on(start):
    assert await say(await start(), chat(prompt="/unlimited on")) == "done"


async def test_a_client_without_the_right_is_told_so(start):
    proxy = await start(unlimited={"chat_command": True}, clients={"a": {"key": "a-key"}})

    answer = await say(proxy, chat(prompt="/unlimited on"), Authorization="Bearer a-key")

    assert "is off" in answer
    assert "cannot be changed" in answer
