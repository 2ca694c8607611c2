FROM python:3.11-slim

# With the address of PyTorch's CPU index, the image leaves out CUDA's libraries.
ARG TORCH_INDEX=
ARG TORCH=torch==2.13.0
ARG EXTRAS=server,files,otel
ENV PIP_NO_CACHE_DIR=1

# First and alone, so that a change to the source does not download it again.
RUN pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "$TORCH"

COPY pyproject.toml README.md LICENSE /opt/headtrace/
COPY src /opt/headtrace/src
RUN pip install "/opt/headtrace[$EXTRAS]" \
    && useradd --uid 1000 --create-home headtrace \
    && install --directory --owner headtrace /data

# Models, profiles and logs outlive the container here.
ENV HF_HOME=/data/huggingface HEADTRACE_CACHE=/data/headtrace
VOLUME /data
WORKDIR /data
USER 1000

EXPOSE 8000
# The first start downloads the models.
HEALTHCHECK --start-period=15m CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health', trust_env=False).raise_for_status()"]
ENTRYPOINT ["headtrace", "serve", "--host", "0.0.0.0"]
