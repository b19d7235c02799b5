# The default sandbox. Faraday embeds this folder, and builds it on first use.
FROM debian:bookworm-slim

# RDKit draws with the X libraries. The rest is what a model reaches for in a shell.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        python3 python3-pip python-is-python3 libxrender1 libxext6 \
        ca-certificates curl file procps unzip xz-utils \
    && rm -rf /var/lib/apt/lists/* /usr/lib/python3*/EXTERNALLY-MANAGED

COPY requirements.txt /opt/faraday/requirements.txt
RUN pip install --no-cache-dir --only-binary :all: --requirement /opt/faraday/requirements.txt

# Saves each sandbox a scan of the fonts. Any user may have to write here.
ENV MPLCONFIGDIR=/var/cache/matplotlib
RUN python3 -c "import matplotlib.pyplot" && chmod -R a+rwX "$MPLCONFIGDIR"

LABEL app.kubernetes.io/managed-by=faraday
