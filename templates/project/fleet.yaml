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

services:
  odometer:
    from: [vehicles]
    module: ./services/odometer.ts

sinks:
  screen:
    from: [odometer]
    type: stdout
