# A refrigerated fleet: trips with each van's plate and depot, and an alert when its cargo is too warm.
# It needs nothing else installed. See docs/tables.md.
#
#   contraflow run configs/cold-chain.yaml
#
# Vans publish to fleet/VAN/telemetry at 127.0.0.1:1883, as in {"ts":"2026-01-01T12:00:00Z","lat":60.17,"lon":24.94,"temp":4.5}.
# The results go to cold-chain.db beside this file, or to the path in COLD_CHAIN_DB.
#
# For PostgreSQL, set DATABASE_URL, and put each of the two commented lines below in place of the line above it.
name: cold-chain

x-database: &database { type: sqlite, path: "${COLD_CHAIN_DB:-./cold-chain.db}" }
# x-database: &database { type: postgres, url: "${DATABASE_URL}" }

tables:
  vans: { type: file, path: ./cold-chain-vans.csv }
  # vans: { type: postgres, url: "${DATABASE_URL}", query: "select id, plate, depot, max_c from vans", every: 30s }

broker:
  port: ${COLD_CHAIN_MQTT_PORT:-1883}

sources:
  fixes:
    type: mqtt
    topic: fleet/{vehicle}/telemetry
    fields: { vehicle: vehicle, time: ts, lat: lat, lon: lon, cargoC: { from: temp, type: number } }

services:
  trips: { from: fixes, use: trips }
  named: { from: trips, module: ./services/named.ts, tables: [vans] }
  too-warm: { from: fixes, module: ./services/too-warm.ts, tables: [vans], params: { maxC: 8, for: 5m } }

sinks:
  # The start of a trip or an alert makes its row, and the end completes it.
  trip-rows: { <<: *database, from: named, table: trips, key: [vehicle, start] }
  alert-rows: { <<: *database, from: too-warm, table: temperature_alerts, key: [vehicle, start] }
  alerts: { type: mqtt, from: too-warm, topic: "alerts/{vehicle}/temperature" }
  # What the dashboard shows. See docs/dashboard-fleet.md.
  positions: { type: view, from: fixes, key: vehicle, show: positions }
  journeys: { type: view, from: named, key: vehicle, show: trips }
  warnings: { type: view, from: too-warm, key: vehicle, show: alerts }
