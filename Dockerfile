# Any Debian-like image with Python 3.14, and its venv module, will do.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md THIRD-PARTY-NOTICES.md ./
COPY service service
COPY training training
COPY models/digits models/digits
RUN python3 -m venv /opt/agnosia && /opt/agnosia/bin/pip install --no-cache-dir '.[postgres]'

FROM build AS build-gpu
RUN /opt/agnosia/bin/pip install --no-cache-dir '.[gpu]'

# The CPU build of ONNX Runtime is a tenth of the size.
FROM build AS build-cpu
RUN version=$(/opt/agnosia/bin/pip show onnxruntime-gpu 2>/dev/null | sed -n 's/^Version: //p') \
    && if [ -n "$version" ]; then \
        /opt/agnosia/bin/pip uninstall --yes onnxruntime-gpu \
        && /opt/agnosia/bin/pip install --no-cache-dir "onnxruntime==$version"; \
    fi

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --no-create-home agnosia \
    && install -d -o agnosia /state
COPY THIRD-PARTY-NOTICES.md /usr/share/doc/agnosia/
ENV PATH=/opt/agnosia/bin:$PATH \
    AGNOSIA_HOST=0.0.0.0 \
    AGNOSIA_PORT=8000 \
    AGNOSIA_DATABASE=/state/agnosia.db
USER 10001
VOLUME /state
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python3", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['AGNOSIA_PORT'])); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["agnosia"]
CMD ["serve"]

FROM runtime AS gpu
# GKE mounts the driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV AGNOSIA_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib
COPY --from=build-gpu /opt/agnosia /opt/agnosia

FROM runtime AS cpu
COPY --from=build-cpu /opt/agnosia /opt/agnosia
