# A base for envsmith's images, smaller than the default. Add your own system packages here, then:
#
#   docker build -f base.Dockerfile -t my-base . && envsmith build --base my-base
#
# Triton compiles its launcher at run time, with gcc and Python.h. DeepSpeed's operators need g++,
# and bitsandbytes links libgomp. CUDA comes from the wheels and the driver from the host, so
# neither belongs here. `envsmith base` installs the same list without pulling any image.
ARG DEBIAN=debian:bookworm-slim
FROM ${DEBIAN}
COPY base-packages.txt /tmp/
RUN apt-get update \
    && xargs -a /tmp/base-packages.txt apt-get install --yes --no-install-recommends \
    && rm -rf /var/lib/apt/lists/* /tmp/base-packages.txt
