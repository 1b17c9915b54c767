# yaml-language-server: $schema=./node_modules/contraflow/dist/workflow.schema.json
name: fleet

sources:
  vehicles:
    # With no url, this reads Contraflow's own broker, at mqtt://127.0.0.1:1883.
    type: mqtt
    topic: fleet/{vehicle}/telemetry
    # On the right are the names in your messages. For a known feed, give a profile instead, such as owntracks.
    fields:
      vehicle: vehicle
      time: time
      lat: lat
      lon: lon
      speed: { from: kmh, unit: km/h }
      cargoC: { from: cargo, type: number }

services:
  odometer:
    from: [vehicles]
    module: ./services/odometer.ts
  # Built-in services. The manual's fleet-services.md describes them.
  cleaning: { from: [vehicles], use: cleaning }
  trips: { from: [cleaning], use: trips }
  speeding: { from: [cleaning], use: speeding, params: { limitKmh: 80 } }
  # A rule in SQL, which you can also edit in the dashboard.
  cargo-too-warm: { from: [cleaning], use: alert, params: { when: cargoC > 8, for: 1m } }

sinks:
  screen:
    from: [odometer]
    type: stdout
  # Views keep records for a week, and `show` puts them in the dashboard.
  positions: { type: view, from: [cleaning], key: vehicle, show: positions }
  journeys: { type: view, from: [trips], key: vehicle, show: trips }
  alerts: { type: view, from: [speeding, cargo-too-warm], key: vehicle, show: alerts }
