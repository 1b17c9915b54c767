# An image of a project made by `contraflow init`. Copy this and .dockerignore into it; see docs/deploying.md.
# The full image has the compiler that node-rdkafka needs, if the project uses Kafka.
FROM node:24-bookworm AS install
WORKDIR /app
COPY package.json package-lock.json ./
COPY vendor vendor
RUN npm ci --omit=dev

FROM node:24-bookworm-slim
# The Kafka client links to the libraries that it found in the full image, and trusts the system's authorities.
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates libcurl4 libsasl2-2 libssl3 libzstd1 \
  && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY --from=install /app/node_modules node_modules
# A library that is missing fails the build, and not the first connection.
RUN test ! -d node_modules/node-rdkafka || node -e "require('node-rdkafka')"
COPY . .
RUN install -d -o 1000 -g 1000 -m 700 /data
USER 1000:1000
VOLUME /data
EXPOSE 7117 1883
HEALTHCHECK CMD ["node", "-e", "fetch('http://127.0.0.1:7117/healthz').then((answer) => process.exit(answer.ok ? 0 : 1))"]
# With no shell or npx between, SIGTERM reaches the runtime.
ENTRYPOINT ["node_modules/.bin/contraflow"]
CMD ["run", "fleet.yaml", "--host", "0.0.0.0", "--data-dir", "/data"]
