"""The one path to a delete: discover, gather facts, decide, apply, record.

`discover` finds names, `gather` the facts about them, and `planner` has `worker.rules` decide.
Only `apply` deletes. `record` writes the receipts. `cleaner` takes instances along that path.
"""
