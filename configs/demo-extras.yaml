# The services and sinks that `contraflow demo` adds to traffic.yaml, where they read its `vehicles`.
name: demo-extras

sources:
  vehicles:
    type: mqtt
    topic: fleet/{vehicle}/telemetry
    time: time

services:
  harsh-driving:
    from: [vehicles]
    use: harsh-driving
    params: { braking: 3 } # m/s²
  speed-limits:
    from: [vehicles]
    module: ./services/speed-limits.ts

sinks:
  alerts:
    from: [harsh-driving]
    type: mqtt
    topic: alerts/{vehicle}
  speeding:
    from: [speed-limits]
    type: mqtt
    topic: speeding/{vehicle}
