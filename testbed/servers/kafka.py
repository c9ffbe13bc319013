"""One Apache Kafka node, with an open listener, a mutual-TLS one and a SASL one."""

from testbed.servers.certificates import Authority
from testbed.servers.jars import KAFKA_4, jars
from testbed.servers.launcher import HOST, Command, Daemon, Launcher, listening

SASL_USER, SASL_PASSWORD = "sasl-user", "sasl-secret"

_PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{host}:{controller}
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
listeners={listeners},CONTROLLER://{host}:{controller}
advertised.listeners={listeners}
log.dirs={folder}/data
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
log.index.size.max.bytes=65536
log.cleaner.dedupe.buffer.size=4194304
ssl.keystore.type=PEM
ssl.keystore.location={authority.server.both}
ssl.truststore.type=PEM
ssl.truststore.location={authority.ca}
listener.name.ssl.ssl.client.auth=required
ssl.principal.mapping.rules=RULE:^.*CN=([^,]*).*$/$1/,DEFAULT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required \
  user_{user}="{password}";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:{user}
"""


class Kafka:
    def __init__(self, launcher: Launcher, authority: Authority, artifact: str = KAFKA_4) -> None:
        version = artifact.rpartition(":")[2]
        folder = launcher.subfolder(f"kafka-{version}")
        port = launcher.port()
        self.address = f"{HOST}:{port}"
        self.tls_address = f"{HOST}:{launcher.port()}"
        self.sasl_address = f"{HOST}:{launcher.port()}"
        properties = folder / "server.properties"
        properties.write_text(
            _PROPERTIES.format(
                host=HOST,
                controller=launcher.port(),
                listeners=f"PLAINTEXT://{self.address},SSL://{self.tls_address},SASL_SSL://{self.sasl_address}",
                folder=folder,
                authority=authority,
                login="org.apache.kafka.common.security",
                user=SASL_USER,
                password=SASL_PASSWORD,
            )
        )
        libraries = "/opt/kafka/libs" if launcher.in_containers else jars(artifact)

        def java(*arguments: str) -> Command:
            quick_start = ["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
            argv = ["java", *quick_start, "-cp", f"{libraries}/*", *arguments]
            return Command(f"apache/kafka:{version}", argv, folder / "log")

        users = [
            f"--add-scram=SCRAM-SHA-{n}=[name={SASL_USER},password={SASL_PASSWORD}]"
            for n in (256, 512)
        ]
        storage = [
            "format",
            "--cluster-id=YnBtLWNsZWFudXAtdGVzdA",
            f"--config={properties}",
            *users,
        ]
        launcher.run(java("kafka.tools.StorageTool", *storage))
        self.daemon = Daemon(
            launcher, java("kafka.Kafka", str(properties)), lambda: listening(port)
        )
