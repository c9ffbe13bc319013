# The registry in namespace `schools`. Its bulk loads read their files after the process has ended.
settings:
  cleanup:
    delay: 30m
  sweep:
    schedule: 30 2 * * *
    time-zone: Europe/Kyiv
