# From the repository's root: docker build --file deploy/Dockerfile --tag bpm-cleanup-worker .
FROM python:3.11-slim AS build
WORKDIR /src
COPY requirements.txt ./
RUN python -m venv --without-pip /opt/venv
RUN python -m pip --python /opt/venv/bin/python install --no-cache-dir --require-hashes --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY worker worker
RUN python -m pip --python /opt/venv/bin/python install --no-cache-dir --no-deps .

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1 BPM_CLEANUP_HTTP__HOST=0.0.0.0
# Any UID will do. Group 0, which OpenShift also gives, reads the mounted secrets.
USER 10001:0
EXPOSE 9464
# No shell stands between a signal and the worker.
ENTRYPOINT ["bpm-cleanup"]
CMD ["run"]
