apiVersion: 1
providers:
  - {name: bpm-cleanup, options: {path: /dashboards}}
