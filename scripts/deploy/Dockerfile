# In the project's top folder:
#   docker build -f scripts/deploy/Dockerfile --target agent -t sensegate-edge .
#     with --build-arg EXTRAS=modbus,bacnet,opcua for any of these inputs
#   docker build -f scripts/deploy/Dockerfile --target cloud -t sensegate-cloud .
ARG BASE=debian:bookworm-slim

FROM $BASE AS python
# PyPI has no wheels of numpy, cffi and PyYAML for 32-bit ARM.
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        python3 ca-certificates \
        $([ "$(dpkg --print-architecture)" != armhf ] || echo python3-numpy python3-cffi python3-yaml) \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb \
    && useradd --uid 10001 --user-group --home-dir /var/lib/sensegate sensegate \
    && install -d -m 700 -o sensegate -g sensegate /var/lib/sensegate
ENV PATH=/opt/sensegate/bin:$PATH

FROM python AS build-agent
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends python3-venv \
    && python3 -m venv --system-site-packages /opt/sensegate
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all: PIP_QUIET=1
COPY . /source
ARG EXTRAS=
RUN pip wheel --no-deps --wheel-dir /wheel /source \
    && pip install "$(echo /wheel/*.whl)[notify${EXTRAS:+,$EXTRAS}]"

FROM build-agent AS build-cloud
RUN pip install "$(echo /wheel/*.whl)[server]"

FROM python AS agent
COPY --from=build-agent /opt/sensegate /opt/sensegate
# A config's default state_dir, beside it, leads into the volume.
RUN mkdir /etc/sensegate && ln -s /var/lib/sensegate /etc/sensegate/state
ENV SENSEGATE_CONFIG=/etc/sensegate/sensegate.toml
USER 10001:10001
WORKDIR /var/lib/sensegate
VOLUME /var/lib/sensegate
ENTRYPOINT ["sensegate-edge"]
CMD ["run"]

FROM python AS cloud
COPY --from=build-cloud /opt/sensegate /opt/sensegate
ENV SENSEGATE_STATE_DIR=/var/lib/sensegate
USER 10001:10001
WORKDIR /var/lib/sensegate
VOLUME /var/lib/sensegate
EXPOSE 7443 7080
ENTRYPOINT ["sensegate"]
CMD ["serve", "--listen", "0.0.0.0:7443", "--web", "0.0.0.0:7080"]
