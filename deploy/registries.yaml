# The fleet. docs/fleet.md explains this file, and chart/values.yaml each value.

# Values that every registry shares.
shared:
  image:
    repository: registry.example/bpm-cleanup-worker
  engine:
    secret: bpm-cleanup-engine
  monitoring:
    dashboard: false

# One entry for each namespace, with the values that differ.
# A registry is a dry run unless its own entry says `dryRun: false`.
registries:
  clinics:

  labs:
    settings:
      cleanup:
        retention:
          - {state: EXTERNALLY_TERMINATED, keep: 7d}

  schools:
    settings:
      cleanup:
        retention:
          - {definition: bulk-load, keep: 2h}
      sweep:
        schedule: 30 2 * * *
        time-zone: Europe/Kyiv
