# What `contraflow demo` runs. No source or sink has a url, so all use the embedded broker.
name: demo

sources:
  vehicles:
    type: mqtt
    topic: fleet/{vehicle}/telemetry
    time: time

services:
  harsh-braking:
    from: [vehicles]
    module: ./services/harsh-braking.ts
    params: { threshold: 3 } # m/s²
  road-cells:
    from: [vehicles]
    module: ./services/road-cells.ts
    params: { seconds: 5 }
  speed-limits:
    from: [vehicles]
    module: ./services/speed-limits.ts

sinks:
  alerts:
    from: [harsh-braking]
    type: mqtt
    topic: alerts/{vehicle}
  traffic:
    from: [road-cells]
    type: mqtt
    topic: traffic/{cell}
  speeding:
    from: [speed-limits]
    type: mqtt
    topic: speeding/{vehicle}
