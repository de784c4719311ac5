FROM python:3.14-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.txt README.md ./
COPY llmguard_proxy llmguard_proxy
# As constraints, the pins fix the versions without bringing in the test tools.
RUN python -m venv /opt/llmguard \
    && /opt/llmguard/bin/pip install --no-cache-dir --constraint requirements.txt '.[traces]'

FROM python:3.14-slim
RUN useradd --uid 10001 --no-create-home llmguard \
    && install -d -o llmguard -m 700 /state
COPY --from=build /opt/llmguard /opt/llmguard
ENV PATH="/opt/llmguard/bin:$PATH" \
    XDG_STATE_HOME=/state \
    LLMGUARD_LISTEN__HOST=0.0.0.0 \
    LLMGUARD_LISTEN__PORT=8787
# A number, so that Kubernetes can tell that it is not root.
USER 10001
# A config.yaml mounted here is found, and watched.
WORKDIR /config
VOLUME /state
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['LLMGUARD_LISTEN__PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["llmguard-proxy"]
CMD ["serve"]
