"""The proxy holds the provider's key, and each agent has its own."""

import pytest

from tests.support.chats import chat

GEMINI = "/v1beta/models/m:generateContent"
ALICE, BOB = ({"Authorization": f"Bearer {name}-key"} for name in ("alice", "bob"))


@pytest.fixture
async def team(start):
    return await start(
        upstreams={
            name: {"api_key": f"{name}-secret"} for name in ("openai", "anthropic", "gemini")
        },
        profiles={"tiny": {"limits": {"session_tokens": 9, "cached_weight": 1, "run_steps": 2}}},
        clients={
            "alice": {"key": "alice-key", "profile": "strict", "daily": {"tokens": 45}},
            "bob": {"key": "bob-key", "allow_unlimited": True},
        },
    )


@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer wrong"}, {"X-Agent-Key": "é", **ALICE}]
)
async def test_a_wrong_key_gets_401_and_no_upstream_call(team, provider, headers):
    assert ((await team.post(chat(), headers=headers)).status, provider.received) == (401, [])


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1/chat/completions", BOB, ("Authorization", "Bearer openai-secret")),
        ("/openai/v1/responses", {"api-key": "bob-key"}, ("api-key", "openai-secret")),
        ("/v1/messages", BOB, ("x-api-key", "anthropic-secret")),
        (GEMINI + "?key=bob-key&alt=json", {}, ("x-goog-api-key", "gemini-secret")),
        ("/v1/messages", {"X-Agent-Key": "bob-key", "x-api-key": "own"}, ("x-api-key", "own")),
    ],
)
async def test_the_provider_sees_its_own_key_and_never_a_clients(
    team, provider, path, headers, expected
):
    await team.post(chat(), path, headers=headers)

    sent = provider.received[0]
    assert sent.headers[expected[0]] == expected[1]
    assert "bob-key" not in sent.path + str(sent.headers)


@pytest.mark.parametrize("header", ["X-Agent-Session", "X-Agent-Parent-Session", "x-session-id"])
async def test_a_client_cannot_read_join_or_spend_anothers_session(team, header):
    await team.post(chat(), session="hers", headers=ALICE)

    reply = await team.post(chat(), headers={header: "hers", **BOB})

    assert reply.status == 403
    assert "X-Agent-Tokens-Used" not in reply.headers
    assert (await team.session("hers"))["calls"] == 1
    assert (await team.send("GET", "/admin/api/sessions/hers", headers=BOB)).status == 401


async def test_a_client_cannot_build_on_or_fetch_anothers_answer(team, provider):
    provider.default = {"id": "resp_1", "status": "completed", "output": []}
    await team.post({"model": "m", "input": "a"}, "/v1/responses", headers=ALICE)
    chained = {"model": "m", "input": "b", "previous_response_id": "resp_1"}

    assert (await team.post(chained, "/v1/responses", headers=BOB)).status == 403
    assert (await team.send("GET", "/v1/responses/resp_1", headers=BOB)).status == 403
    assert (await team.send("GET", "/v1/responses/resp_1", headers=ALICE)).status == 200


async def test_a_client_may_tighten_its_profile_but_not_loosen_it(start):
    proxy = await start(
        profiles={
            "loose": {},
            "tiny": {"limits": {"session_tokens": 9, "cached_weight": 1, "run_steps": 2}},
        },
        clients={"alice": {"key": "alice-key", "profile": "strict"}},
    )

    own, tiny, loose = [
        await proxy.post(chat(), headers={**ALICE, **picked})
        for picked in ({}, {"X-Agent-Profile": "tiny"}, {"X-Agent-Profile": "loose"})
    ]

    assert own.headers["X-Agent-Tokens-Remaining"] == "14985"
    assert (tiny.headers["X-Agent-Tokens-Remaining"], loose.status) == ("0", 403)


async def test_only_a_client_with_the_right_may_go_unlimited(team):
    asks = {"X-Agent-Unlimited": "true"}

    assert (await team.post(chat(), headers={**ALICE, **asks})).status == 403
    assert (await team.post(chat(), headers={**BOB, **asks})).guard == "unlimited"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/images/generations", 403),
        ("POST", "/v1/batches", 403),
        ("POST", "/v1/messages/batches", 403),
        ("GET", "/v1/files", 403),
        ("GET", "/v1/files/models", 403),
        ("POST", "/v1/embeddings", 200),
        ("POST", "/v1/messages/count_tokens", 200),
        ("GET", "/v1/models", 200),
    ],
)
async def test_a_client_reaches_only_paths_that_are_free_or_metered(team, method, path, status):
    assert (await team.send(method, path, json=chat(), headers=BOB)).status == status


async def test_a_clients_daily_cap_binds_it_alone_on_every_paid_path(team):
    hers = [await team.post(chat(), session=f"s{n}", headers=ALICE) for n in range(4)]

    assert [reply.reason for reply in hers] == [None, None, None, "daily_budget"]
    assert (await team.post({}, "/v1/embeddings", headers=ALICE)).status == 402
    assert (await team.post(chat(), headers=BOB)).status == 200
