# Passes every record through a keyed service, so that `contraflow loadtest` can audit each one. See docs/load-testing.md.
# To measure your own broker in place of the embedded one, give `vehicles` and `results` its `url`, and add --live.
name: loadtest

broker:
  port: ${LOADTEST_BROKER_PORT:-1883}

sources:
  vehicles:
    type: mqtt
    topic: loadtest/in/{vehicle}
    time: time
  posts:
    type: http
    time: time

services:
  relay:
    from: [vehicles, posts]
    module: ./services/relay.ts

sinks:
  results:
    from: [relay]
    type: mqtt
    topic: loadtest/out/{vehicle}
