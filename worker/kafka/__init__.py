"""The Kafka side: reading, offsets, dead letters."""
