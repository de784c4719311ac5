"""The HTTP side: the request's path, the upstream, retries and the stream relay."""
