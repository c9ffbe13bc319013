# The registry in namespace `labs`. It also carries the one copy of the dashboard.
monitoring:
  dashboard: true
