"""The command line.

These modules only declare the commands. Each command imports its work from `worker.commands`
when it is called, so that help and completion load no client library.
"""

from worker.cli import cleaning, dlq, reporting, serving, vetoes
from worker.cli.root import new_app

app = new_app()
app.add_typer(serving.app)
app.add_typer(reporting.app)
app.add_typer(cleaning.app)
app.add_typer(vetoes.app)
app.add_typer(vetoes.holds, name="hold")
app.add_typer(dlq.app, name="dlq")
