"""Which legal holds cover a name."""

from worker.rules.facts import ANY_DEFINITION, Facts, Hold, Instance
from worker.rules.names import START_KINDS, Finding


def holds_on(finding: Finding, facts: Facts) -> list[Hold]:
    """Each hold that covers the name, or could: a doubt counts as covered."""
    return [hold for hold in facts.vetoes.holds if _covers(hold, finding, facts)]


def _covers(hold: Hold, finding: Finding, facts: Facts) -> bool:
    if not hold.instances.isdisjoint(finding.concerns):
        return True
    concerned = [facts.instances[instance] for instance in finding.concerns]
    if known := [instance for instance in concerned if instance.known]:
        return any(_covers_tree_of(hold, instance, facts) for instance in known)
    if finding.kind in START_KINDS:
        definitions = (finding.definition, ANY_DEFINITION)
        return not hold.start_definitions.isdisjoint(definitions)
    # An instance that nobody knows could be of any definition, or of a tree that is partly known.
    return bool(concerned) and (hold.definition is not None or hold.open_ended)


def _covers_tree_of(hold: Hold, instance: Instance, facts: Facts) -> bool:
    root = facts.instances[instance.tree]
    tree = facts.trees[instance.tree]
    if root.root != root.id:
        return True  # the top of its tree is not known, so it could be part of a held one
    if root.id in hold.instances or not hold.instances.isdisjoint(tree.members):
        return True
    definitions = {instance.definition, root.definition, *tree.members.values()}
    return hold.definition is not None and (hold.definition in definitions or None in definitions)
