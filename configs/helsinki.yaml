# Harsh braking and road speeds of Helsinki's buses and trams, from HSL's public feed (© HSL, CC BY 4.0).
# To replay a capture instead, point HSL_BROKER_URL at your own broker and use `contraflow publish`.
name: helsinki

sources:
  vehicles:
    type: mqtt
    url: ${HSL_BROKER_URL:-mqtts://mqtt.hsl.fi:8883}
    topic: "${HSL_TOPIC:-/hfp/v2/journey/ongoing/vp/#}"
    profile: hfp
    dedupe: [vehicle, time] # the feed repeats fixes
    # A public broker should not have to queue for us. On your own, set HSL_QOS=1 and HSL_SESSION_EXPIRY=1h.
    qos: ${HSL_QOS:-0}
    sessionExpiry: ${HSL_SESSION_EXPIRY:-0}

services:
  harsh-braking:
    from: [vehicles]
    module: ./services/harsh-braking.ts
    params: { threshold: 2.5 } # m/s²; lower than for vans, because passengers stand
  road-cells:
    from: [vehicles]
    module: ./services/road-cells.ts
    params: { seconds: 60 }

sinks:
  out:
    from: [harsh-braking, road-cells]
    type: stdout
