# Speeds, congestion, signal plans, incidents and risk for a town. docs/traffic-services.md describes each service
# and what each source must send. No source or sink has a url, so all use the embedded broker.
name: traffic

sources:
  vehicles:
    type: mqtt
    topic: fleet/{vehicle}/telemetry
    time: time
  # These three speak seldom. The short idleTimeout keeps windows from waiting for them.
  cameras:
    type: mqtt
    topic: cameras/{camera}
    time: time
    idleTimeout: 2s
  weather:
    type: mqtt
    topic: weather/{station}
    time: time
    idleTimeout: 2s
  traffic-lights:
    type: mqtt
    topic: lights/{junction}
    time: time
    idleTimeout: 2s

services:
  vehicle-detection:
    from: [vehicles, cameras]
    use: vehicle-detection
  vehicle-classification:
    from: [vehicle-detection]
    use: vehicle-classification
  velocity-classification:
    from: [vehicle-detection]
    use: velocity-classification
  road-weather:
    from: [weather]
    use: road-weather
  traffic-analysis:
    from: [vehicle-classification, velocity-classification, road-weather]
    use: traffic-analysis
    params:
      window: ${TRAFFIC_WINDOW:-30s}
      penetration: ${TRAFFIC_PENETRATION:-1} # the share of all vehicles that report
  congestion:
    from: [traffic-analysis]
    use: congestion
    params:
      freeSpeed: 13.9 # m/s
      halfLife: ${TRAFFIC_HALF_LIFE:-1m}
  traffic-controller:
    from: [congestion, traffic-lights]
    use: traffic-controller
  traffic-modelling:
    from: [traffic-analysis]
    use: traffic-modelling
    params:
      timezone: ${TRAFFIC_TIMEZONE:-UTC}
  event-alerts:
    from: [traffic-modelling]
    use: event-alerts
  accident-risk:
    from: [traffic-modelling]
    use: accident-risk

sinks:
  roads:
    from: [congestion]
    type: mqtt
    topic: traffic/{cell}/{direction}
  plans:
    from: [traffic-controller]
    type: mqtt
    topic: plans/{junction}
  incidents:
    from: [event-alerts]
    type: mqtt
    topic: incidents/{cell}/{direction}
  risk:
    from: [accident-risk]
    type: mqtt
    topic: risk/{cell}/{direction}
  # The dashboard lists these. See docs/dashboard-fleet.md.
  incident-log:
    from: [event-alerts]
    type: view
    key: cell
    show: alerts
