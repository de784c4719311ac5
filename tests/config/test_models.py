"""Ranges, checks across keys, and profiles."""

import pytest
from pydantic import ValidationError

from llmguard_proxy.config.load import load, parse_set
from llmguard_proxy.config.models import Policy, Settings
from llmguard_proxy.domain import UserError


def having(*assignments):
    return load(None, [parse_set(each) for each in assignments])


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        ("limits.nudge_at=70", "limits.nudge_at must be at most 1"),
        ("notify.at=0", "notify.at must be above 0"),
        ("retry.base_delay=-1", "retry.base_delay must be at least 0"),
        ("timeouts.idle=NaN", "timeouts.idle must be a finite number"),
        ("listen.port=65536", "listen.port must be at most 65535"),
        ("on_limit=stop", "on_limit must be 'auto', "),
        ("loops.warn_at=9", "loops.warn_at must not be above stop_at, which is 8"),
        ("loops.window=6", "loops.window must be at least 10"),
        ("loops.warn_at=7 profiles.a.loops.stop_at=6", "profiles.a.loops.warn_at must not be"),
        ("profile=lax", "profile must be a name under profiles: strict"),
        ("clients.a.key=k clients.a.profile=lax", "clients.a.profile must be a name under"),
        ("clients.a.key=k clients.b.key=k", "clients.b.key must differ from the key of a"),
        ("clients.a.key=\t", "clients.a.key is empty"),
        ("admin.token=a\nb", "admin.token must be one line"),
        ("upstreams.openai.api_key=k", "upstreams.openai.api_key needs clients"),
        ("upstreams.openai.base_url=localhost:8000", "base_url must be a URL that starts with"),
        ("upstreams.openai.base_url=http://localhost:port", "base_url must be a URL"),
        ("upstreams.own.request_usage=false", "upstreams.own.base_url is missing"),
        ("upstreams.openai.ca_file=absent.pem", "ca_file must be a file that exists"),
        ("notify.slack.bot_token=t", "notify.slack.bot_token needs a channel"),
        ("sessions.headers=x-job:", "sessions.headers must hold only names of HTTP headers"),
        ("store.url=mysql://db", "store.url must be a file path or a redis:// URL"),
    ],
)
def test_unsound_settings_are_refused(assignments, said):
    with pytest.raises(UserError) as caught:
        having(*assignments.split(" "))
    assert said in str(caught.value)


@pytest.mark.parametrize("value", [True, float("nan"), float("inf"), -1])
def test_typed_values_are_held_to_the_same_rules(value):
    with pytest.raises(ValidationError):
        Settings(limits={"session_cost_usd": value})


def test_a_low_stop_needs_no_second_change_even_where_the_default_is_written_out():
    assert having("loops.warn_at=5", "loops.stop_at=3").loops.stop_at == 3


def test_the_window_widens_so_that_a_high_stop_can_be_reached():
    settings = having("loops.stop_at=50", "profiles.a.loops.breaker_at=80")
    assert (settings.loops.window, settings.policies["a"].loops.window) == (50, 80)


def test_given_upstreams_and_profiles_are_laid_over_the_built_in_ones():
    settings = Settings.model_validate(
        {
            "upstreams": {"openai": {"request_usage": False}, "own": {"base_url": "http://own"}},
            "profiles": {"strict": {"limits": {"run_steps": "5"}}},
            "retry": {"max_retries": 9},
        }
    )
    assert list(settings.upstreams) == ["openai", "anthropic", "gemini", "own"]
    assert settings.upstreams["openai"].base_url == "https://api.openai.com/v1"
    strict = settings.policies["strict"]
    assert (strict.limits.session_tokens, strict.limits.run_steps) == (15_000, 5)
    assert strict.retry.max_retries == 9
    assert settings.policies[None].limits.run_steps == 1000


@pytest.mark.parametrize(
    ("tight", "loose"),
    [
        ({}, {"on_limit": "annotate"}),
        ({"on_limit": "annotate"}, {"on_limit": "observe"}),
        ({}, {"limits": {"session_tokens": None}}),
        ({}, {"limits": {"run_steps": 1001}}),
        ({}, {"limits": {"cached_weight": 0}}),
        ({"limits": {"session_cost_usd": 5}}, {}),
        ({"limits": {"session_calls": 5}}, {}),
        ({}, {"loops": {"enabled": False}}),
        ({}, {"loops": {"on_limit": "observe"}}),
        ({}, {"loops": {"stop_at": 9}}),
        ({}, {"loops": {"breaker_at": None}}),
        ({}, {"loops": {"wait_stop_at": 61}}),
        ({}, {"loops": {"window": 20}}),
        ({}, {"loops": {"ignore_tools": ["bash"]}}),
        ({"loops": {"allow_progress": False}}, {}),
        ({}, {"retry": {"max_retries": None}}),
        ({}, {"timeouts": {"idle": None}}),
    ],
)
def test_one_looser_guard_puts_a_policy_outside_another(tight, loose):
    assert Policy(**tight).is_within(Policy(**loose))
    assert not Policy(**loose).is_within(Policy(**tight))


def test_the_strict_profile_is_within_the_defaults():
    policies = Settings().policies
    assert policies["strict"].is_within(policies[None])
    assert policies[None].is_within(Policy(on_limit="reject"))
