# All seven fleet services on your own MQTT feed. See docs/fleet-services.md.
# It expects messages such as {"time":"2026-01-01T12:00:00Z","lat":60.17,"lon":24.94,"speed":45,"ignition":true}.
name: fleet

sources:
  vehicles:
    type: mqtt
    url: ${FLEET_BROKER_URL:-mqtt://127.0.0.1:1883}
    topic: fleet/{vehicle}/telemetry
    # Name your own fields and units here, or replace this with a profile from docs/feeds.md.
    fields:
      vehicle: vehicle
      time: time
      lat: lat
      lon: lon
      speed: { from: speed, unit: km/h }
      ignition: ignition
  zones: # GeoJSON: a Feature changes one geofence, and a FeatureCollection replaces them all
    type: mqtt
    url: ${FLEET_BROKER_URL:-mqtt://127.0.0.1:1883}
    topic: fleet/zones

services:
  cleaning:
    from: [vehicles]
    use: cleaning
  trips:
    from: [cleaning]
    use: trips
  harsh-driving:
    from: [cleaning]
    use: harsh-driving
  speeding:
    from: [cleaning]
    use: speeding
    params: { limitKmh: 100, zones: { $file: ./fleet-zones.geojson } }
  idling:
    from: [cleaning]
    use: idling
  geofence:
    from: [cleaning, zones]
    use: geofence
    params: { zones: { $file: ./fleet-zones.geojson } }
  silent-vehicle:
    from: [cleaning]
    use: silent-vehicle

sinks:
  events:
    from: [trips, harsh-driving, speeding, idling, geofence, silent-vehicle]
    type: mqtt
    url: ${FLEET_BROKER_URL:-mqtt://127.0.0.1:1883}
    topic: events/{vehicle}/{type}
  # What the dashboard shows. See docs/dashboard-fleet.md.
  positions: { type: view, from: [cleaning], key: vehicle, show: positions }
  journeys: { type: view, from: [trips], key: vehicle, show: trips }
  alerts:
    type: view
    from: [harsh-driving, speeding, idling, geofence, silent-vehicle]
    key: vehicle
    show: alerts
