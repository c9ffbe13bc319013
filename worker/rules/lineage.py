"""Combines what several sources say of an instance, and finds its root."""

from collections.abc import Mapping

from msgspec.structs import replace

from worker.rules.facts import UNKNOWN_ROOT, Instance


def combine(first: Instance, second: Instance) -> Instance:
    """Two accounts of one instance. The first is surer of its tree, and a dated end is surer."""
    # A child whose parent was deleted is reported as a root from then on.
    # So an ancestor that any source knows beats a source that knows none.
    root = second.root if second.is_child and not first.is_child else first.root or second.root
    return Instance(
        id=first.id,
        parent=first.parent or second.parent,
        root=root,
        definition=first.definition or second.definition,
        state=second.state if second.ended_at else first.state or second.state,
        ended_at=second.ended_at or first.ended_at,
        running=first.running or second.running,
        has_receipt=first.has_receipt or second.has_receipt,
        erased_at=first.erased_at or second.erased_at,
        start_traced=first.start_traced or second.start_traced,
        only_archived=first.only_archived or second.only_archived,
    )


def with_true_root(instance: Instance, instances: Mapping[str, Instance]) -> Instance:
    """End records name only the parent, so the root is found by climbing from one to the next."""
    climbed = {instance.id}
    top = instance
    while top.is_child:
        if top.root in climbed:  # only bad records can form a circle
            return replace(instance, root=UNKNOWN_ROOT)
        climbed.add(top.root)
        top = instances[top.root]
    return instance if top is instance else replace(instance, root=top.id)
