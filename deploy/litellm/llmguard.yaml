# llmguard-proxy in front of LiteLLM.
#   llmguard-proxy serve --config llmguard.yaml
upstreams:
  openai: {base_url: "http://127.0.0.1:4000/v1", api_key: "${LITELLM_MASTER_KEY}"}
  anthropic: {base_url: "http://127.0.0.1:4000", api_key: "${LITELLM_MASTER_KEY}"}

# Agents have keys of their own, so that none can call LiteLLM round the proxy.
clients:
  agents: {key: "${AGENTS_KEY}"}

# No price list knows an alias. These are dollars for a million tokens; check your own.
prices:
  "coder*": {input: 3, output: 15, cached_input: 0.3, cache_write: 3.75}
