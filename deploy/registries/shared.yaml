# Values that every registry shares. docs/deployment.md has the command that installs them all.
image:
  repository: registry.example/bpm-cleanup-worker
engine:
  secret: bpm-cleanup-engine
monitoring:
  dashboard: false
