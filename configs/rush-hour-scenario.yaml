# contraflow simulate configs/rush-hour-scenario.yaml --html rush-hour.html
description: Traffic doubles over two minutes, and a service gets dearer at the peak.
duration: 10m
workflows:
  - problem: city-problem.json
    objective: { lag: 5s }
    load:
      - { at: 1m, times: 1 }
      - { at: 3m, times: 2 }
      - { at: 6m, times: 2 }
      - { at: 8m, times: 1 }
    changes:
      - { at: 4m, service: traffic-analysis, cost: 1.5 }
