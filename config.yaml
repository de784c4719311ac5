# Settings for llmguard-proxy. Every value here is the default, so any line can go.
#
# A flag (--set limits.run_steps=60) beats the environment (LLMGUARD_LIMITS__RUN_STEPS=60), which
# beats this file. ${NAME} reads an environment variable. null switches a limit off.
# A running proxy applies this file when it is saved. `llmguard-proxy config check` checks it.

# At a limit: auto, finish, reject, ask, annotate or observe.
on_limit: auto

# What a session may spend.
limits:
  session_tokens: 20_000_000    # Input plus output tokens of a session.
  cached_weight: 0.1            # The weight of a cached input token in the budget.
  session_cost_usd: null        # Dollars that a session may spend.
  session_calls: null           # Model calls of a session.
  session_minutes: null         # Minutes from a session's first call.
  session_subagents: null       # Subagents that a session may start.
  run_steps: 1000               # Model calls for one request from the user.
  nudge_at: [0.7, 0.9]          # How full a limit is when the model is asked to wrap up.

# When an agent counts as stuck.
loops:
  enabled: true                 # Whether to look for loops.
  on_limit: null                # For loops alone. null follows the main on_limit.
  window: 30                    # Steps looked at. Widens to fit the three counts below.
  warn_at: 5                    # The repeat that brings a note to the model.
  stop_at: 8                    # The repeat that is stopped.
  breaker_at: 10                # The same for one call and result, in any order.
  wait_stop_at: 60              # The same for a deliberate wait, one a minute.
  allow_progress: true          # false counts every repeat, whatever came back.
  suspect: notify               # Work that only looks stuck: notify, stop or ignore.
  reply_repeat_chars: 48_000    # A streamed reply that has only repeated itself for this long is cut.
  ignore_tools: []              # Tools whose calls never count.

# When the provider fails.
retry:
  max_retries: 3                # For one call. 0 never retries; null never gives up.
  base_delay: 0.5               # Seconds before the first retry; then it doubles.
  max_delay: 30                 # The longest pause, in seconds.
  patience: 0                   # Seconds that a call waits out an outage or a usage limit.

# How long to wait.
timeouts:
  connect: 10                   # Seconds to reach the provider.
  idle: 900                     # Seconds of silence from the provider.
  queue: 300                    # Seconds that a call waits behind holds.
  ask: 3600                     # Seconds that a call waits for a person.

# The proxy's own socket.
listen:
  host: 127.0.0.1               # The address to listen on. Needs a restart.
  port: 8787                    # 0 picks a free port. Needs a restart.
  max_body_mb: 64               # A larger request, sent or decoded, gets 413.
  unready_seconds: 0            # At shutdown, how long to be not ready but serve.
  drain_seconds: 25             # How long calls in flight get at shutdown.
  body_seconds: 60              # How long a request's body gets to arrive.
  max_calls: 4096               # Calls in flight at once.
  max_buffered_mb: 256          # All bodies held in memory together.

# Providers. /u/NAME picks one by name.
upstreams:
  openai:
    # The base URL that your SDK used before the proxy.
    base_url: https://api.openai.com/v1
    request_usage: true         # Ask for usage in streams where the client did not.
    ca_file: null               # Certificates to trust, in PEM.
    api_key: null               # The provider's key. Only together with clients.
    key_header: null            # The header that carries api_key. null is the API's usual one.
    free: false                 # Its calls cost no dollars, as at a local server.
  anthropic:
    base_url: https://api.anthropic.com
    request_usage: true
    ca_file: null
    api_key: null
    key_header: null
    free: false
  gemini:
    base_url: https://generativelanguage.googleapis.com
    request_usage: true
    ca_file: null
    api_key: null
    key_header: null
    free: false

# The switch that lifts a session's guards.
unlimited:
  default: false                # Whether sessions are unlimited unless told otherwise.
  allow_header: true            # Whether X-Agent-Unlimited may switch it.
  chat_command: false           # Whether a user's /unlimited message may switch it.
  keep: []                      # Which stay: loops, budget, steps, timeouts, retries.

# The profile of sessions that name no other.
profile: null

# Sets of guard settings that a session can pick by name.
profiles:
  strict:
    limits:
      session_tokens: 15_000
      cached_weight: 1
      run_steps: 60
  overnight:
    loops:
      suspect: stop
    retry:
      patience: 21_600

# How sessions are named, and how long they last.
sessions:
  # Headers that name a session, after X-Agent-Session and /s/ID.
  headers: [x-session-id, x-claude-code-session-id, session-id]
  expire_after_days: 30         # Idle days until a session is forgotten.

# Caps on all sessions together in one hour, in every mode.
hourly:
  tokens: null                  # Tokens in one such period.
  cost_usd: null                # Dollars in one such period.

# The same in one day.
daily:
  tokens: null                  # Tokens in one such period.
  cost_usd: null                # Dollars in one such period.

# The same in one calendar month.
monthly:
  tokens: null                  # Tokens in one such period.
  cost_usd: null                # Dollars in one such period.

# Where days and months begin, such as Europe/Berlin.
timezone: UTC

# Who may call. With none, anyone may.
# Such as: {ci: {key: "${CI_KEY}", profile: strict, daily: {cost_usd: 20}}}
clients: {}

# Your own prices, by model. A name may be a glob.
# Such as: {my-model: {input: 2.5, cached_input: 0.25, output: 10}}
prices: {}

# The ledger that the spend command reads.
spend:
  keep_days: 400                # Days for which the ledger keeps an hour's spend.

# Where sessions are kept.
store:
  url: null                     # A file or redis:// URL. null: the state folder. Needs a restart.
  on_failure: allow             # While the store is down: allow calls, or reject them with 503.

# Who is told of every stop.
notify:
  at: [0.9]                     # How full a budget is when a notice goes out.
  mute: []                      # Types of notice that go only to the log.
  slack:                        # By webhook or by bot.
    webhook_url: null           # An incoming webhook.
    bot_token: null             # A bot's token, which lets notices share a thread.
    channel: null               # Where the bot posts. Put a #name in quotes.
    # Slack's Web API.
    api_url: https://slack.com/api/
  webhook:                      # For any other service.
    url: null                   # Where notices are posted as JSON.
    secret: null                # Signs them, as Standard Webhooks specifies.

# The admin API and the console.
admin:
  token: null                   # null generates one, in the file admin-token.
  tokens: {}                    # Further tokens, each under its operator's name.
  public_url: null              # Where people reach the proxy; notices link to it.

# An OpenTelemetry span for each model call.
traces:
  endpoint: null                # A receiver of OTLP over HTTP. Needs a restart.
  headers: {}                   # Sent with the spans, such as a key. Needs a restart.
