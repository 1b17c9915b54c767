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
  cargo-too-warm:
    from: [vehicles]
    use: alert
    params: { when: cargoC > 8, for: 3s, reorder: 1s }
  too-fast:
    sql: |
      SELECT vehicle, max(speed) * 3.6 AS kmh
      FROM TUMBLE(vehicles, time, INTERVAL '20 seconds')
      GROUP BY vehicle, window_start
      HAVING max(speed) * 3.6 > 53.5
  trips:
    from: [vehicles]
    use: trips
    params: { minStop: 5s, stopRadiusM: 10, maxGap: 15s } # a demo has no time for stops of five minutes

sinks:
  alerts:
    from: [harsh-driving]
    type: mqtt
    topic: alerts/{vehicle}
  speeding:
    from: [speed-limits]
    type: mqtt
    topic: speeding/{vehicle}
  # What the dashboard shows.
  positions: { type: view, from: [vehicles], key: vehicle, show: positions, keep: 1h, size: 500MB }
  journeys: { type: view, from: [trips], key: vehicle, show: trips, keep: 1h }
  alert-log: { type: view, from: [harsh-driving, cargo-too-warm, too-fast], key: vehicle, show: alerts, keep: 1h }
