# Harsh driving, trips and idling of Helsinki's buses and trams, from HSL's public feed (© HSL, CC BY 4.0).
# To replay a capture instead, point HSL_BROKER_URL at your own broker and use `contraflow publish`.
name: helsinki

sources:
  vehicles:
    type: mqtt
    url: ${HSL_BROKER_URL:-mqtts://mqtt.hsl.fi:8883}
    topic: "${HSL_TOPIC:-/hfp/v2/journey/ongoing/vp/#}"
    profile: hfp
    # A public broker should not have to queue for us. On your own, set HSL_QOS=1 and HSL_SESSION_EXPIRY=1h.
    qos: ${HSL_QOS:-0}
    sessionExpiry: ${HSL_SESSION_EXPIRY:-0}

services:
  cleaning:
    from: [vehicles]
    use: cleaning
  harsh-driving:
    from: [cleaning]
    use: harsh-driving
    params: { braking: 2.5, acceleration: 2.5 } # m/s²; lower than for vans, because passengers stand
  trips:
    from: [cleaning]
    use: trips
  idling:
    from: [cleaning]
    use: idling
    params: { for: 3m } # the feed has no ignition, so this finds long waits

sinks:
  out:
    from: [harsh-driving, trips, idling]
    type: stdout
  # What the dashboard shows. The whole city sends over a thousand fixes a second, so positions are kept only briefly.
  positions: { type: view, from: [cleaning], key: vehicle, show: positions, keep: 1h }
  journeys: { type: view, from: [trips], key: vehicle, show: trips }
  alerts: { type: view, from: [harsh-driving, idling], key: vehicle, show: alerts }
