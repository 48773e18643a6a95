FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/nephron UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --no-install-project
COPY . .
RUN uv sync --locked --no-dev --no-editable

FROM python:3.11-slim
COPY --from=build /opt/nephron /opt/nephron
ENV PATH=/opt/nephron/bin:$PATH NEPHRON_STAN_DIR=/opt/stan
# STAN=yes adds CmdStan (1 GB), for the phosphate model's `stan` engine.
ARG STAN=no
RUN if [ "$STAN" = yes ]; then nephron install-stan && chmod -R a+rX /opt/stan; fi
RUN useradd --uid 10001 --user-group nephron && install -d -o nephron -g nephron -m 700 /var/lib/nephron
# Only /tmp and the home folder can be written to.
ENV NEPHRON_HOME=/var/lib/nephron HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
# For their own commands, which Nephron does not start.
ENV MLFLOW_DISABLE_TELEMETRY=true BENTOML_DO_NOT_TRACK=True
USER 10001:10001
CMD ["nephron", "--help"]
