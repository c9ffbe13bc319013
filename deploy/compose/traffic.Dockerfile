# The testbed's simulated registry. It takes Camunda's schema from the engine's jar.
FROM python:3.11-slim
RUN apt-get update && apt-get install --yes --no-install-recommends maven
WORKDIR /src
COPY requirements-dev.txt ./
RUN pip install --no-cache-dir --require-hashes --requirement requirements-dev.txt
COPY testbed testbed
RUN python -c "from testbed.servers.jars import CAMUNDA, jars; jars(CAMUNDA, alone=True)"
CMD ["python", "-m", "testbed.traffic"]
