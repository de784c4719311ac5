apiVersion: v2
name: llmguard-proxy
description: Replicas of llmguard-proxy on an existing Redis.
type: application
version: 0.1.0
