"""Real Camunda in a JVM of its own, and the platform's services around it."""
