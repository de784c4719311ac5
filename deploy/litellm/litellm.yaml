# LiteLLM behind llmguard-proxy. The alias `coder` is Claude at Anthropic, or else on Bedrock.
#   litellm --config litellm.yaml --host 127.0.0.1 --port 4000
model_list:
  - model_name: coder
    litellm_params:
      model: anthropic/claude-sonnet-4-6
      api_key: os.environ/ANTHROPIC_API_KEY
  - model_name: coder-on-bedrock
    litellm_params:  # LiteLLM signs these calls, with AWS credentials from the usual places.
      model: bedrock/global.anthropic.claude-sonnet-4-6
      aws_region_name: us-east-1

router_settings:
  fallbacks: [{coder: [coder-on-bedrock]}]
  # The proxy retries, and each retry here would multiply its retries.
  num_retries: 0

litellm_settings:
  telemetry: false

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
